//! The rules that need facts from a finished binary. Those shared with a build are in `cudalock_core`.

pub mod crates;
pub mod cudarc;
mod device;
pub mod driver;
pub mod foreign_code;
pub mod kernels;
pub mod libraries;
mod load;
pub mod objects;
pub mod opened;
pub mod parts;
pub use crate::packages::python;
pub mod releases;
mod runtime;
pub mod stack;
pub mod symbols;
pub mod unresolved;

use crate::fault;
pub use device::{DeviceFacts, UnstampedModule};
pub use fault::{Cause, Fault};
pub use load::Load;
pub use runtime::{Runtime, RuntimeOrigin};
