//! Looking at the machine: settings, toolkits, runtimes, compilers and GPUs.

mod env;
pub mod file;
pub mod gpu;
pub mod host;
pub mod loader;
pub mod process;

pub use env::{Env, Setting, Watch};
