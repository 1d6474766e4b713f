//! The rules that need facts from a finished binary. Those shared with a build are in `cudalock_core`.

pub mod fault;

pub use fault::{Cause, Fault};
