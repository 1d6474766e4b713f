//! The vocabulary that every phase shares: releases, targets, GPUs and findings. No I/O.

mod arch;
mod code;
mod driver;
mod finding;
#[cfg(feature = "command")]
pub mod fleet;
pub mod known;
pub mod order;
mod policy;
mod release;
pub mod small;
mod support;
mod targets;
pub mod text;

pub use arch::{Arch, Capability, Gpu, Suffix};
pub use code::Code;
pub use driver::Driver;
pub use finding::{Finding, Level};
pub use policy::Policy;
pub use release::Release;
pub use support::Support;
pub use targets::{Bare, Fit, Request, Targets};
