//! The `check` subcommand, which collects settings and files, runs the gate and reports its findings.

mod cargo;
mod manifest;
pub mod report;
mod scripts;
pub mod settings;
pub mod workspace;

pub use cargo::{Cargo, CargoArguments};
pub use report::report;
pub use settings::{CheckArguments, request};
