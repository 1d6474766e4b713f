//! Inspecting this machine: settings, toolkits, libraries, compilers, GPUs and the loader.
//!
//! This module reads files and runs programs to query them. It writes nothing.

pub mod dll;
mod env;
pub mod fetched;
pub mod file;
pub mod files;
pub mod flags;
pub mod glibc;
pub mod gpu;
pub mod host_compiler;
pub mod input_list;
pub mod library;
pub mod library_search;
pub mod linker;
pub mod loader;
pub mod memory;
pub mod nvcc_search;
pub mod process;
pub mod substitute;
pub mod temporary;
pub mod toolkit;
mod watch;

pub use env::{Env, lock};
pub use watch::Watch;
