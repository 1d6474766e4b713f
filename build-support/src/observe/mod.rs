//! Looking at the machine: settings, toolkits, runtimes, compilers and GPUs.

mod env;
pub mod gpu;
pub mod process;

pub use env::{Env, Setting, Watch};
