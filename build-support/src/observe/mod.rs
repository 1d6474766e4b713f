//! Looking at the machine: settings, toolkits, runtimes, compilers and GPUs.

pub mod compiler;
pub mod dll;
mod env;
pub mod fetched;
pub mod file;
pub mod files;
pub mod gpu;
pub mod host;
pub mod library;
pub mod loader;
mod mailbox;
pub mod memory;
pub mod platform;
pub mod process;
pub mod search;
pub mod toolkit;

pub use env::{Env, Setting, Watch, lock};
pub use mailbox::Mailbox;
pub use platform::Platform;
