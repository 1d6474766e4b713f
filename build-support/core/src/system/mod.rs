//! This machine: the environment, files, processes and locks.

mod env;
pub mod files;
pub mod input_list;
pub mod machine;
pub mod process;
pub mod temporary;
mod watch;

pub use env::{Env, lock};
pub use watch::Watch;
