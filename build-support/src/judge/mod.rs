//! Deciding: facts in, findings out. Nothing here reads a file or runs a program.

pub mod crates;
pub mod failure;
#[cfg(feature = "command")]
pub mod gate;
pub mod gencode;
pub mod history;
pub mod launch;
pub mod libraries;
pub mod needs;
pub mod objects;
pub mod runtime;
pub mod toolkit;
