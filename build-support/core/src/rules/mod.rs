//! The checks: facts in, findings out. It uses only the model, and does no I/O.
//!
//! A rule that the build and the gate share reaches the same verdict for both. Its [`Subject`]
//! selects only the wording and the remedies, since the author of a build and the user of a binary
//! can change different things.

pub mod compile_failed;
pub mod coverage;
pub mod draft;
pub mod driver;
pub mod driver_state;
pub mod driver_symbols;
pub mod flags;
pub mod host_compiler;
pub mod libraries;
pub mod link;
pub mod modules;
pub mod multiple_runtimes;
pub mod objects;
pub mod ptx;
pub mod releases;
pub mod remedies;
pub mod reruns;
pub mod spills;
mod subject;
pub mod substitute;
pub mod symbols;
pub mod targets;
pub mod toolkit;

pub use subject::Subject;
