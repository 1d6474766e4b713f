//! Deciding: facts in, findings out. Nothing here reads a file or runs a program.

pub mod history;
