//! The `check` subcommand, which collects settings and files, runs the gate and reports its findings.

mod cargo;
mod command;
mod cudarc;
mod manifest;
mod report;
mod scripts;
mod settings;
mod workspace;

pub use cargo::{Cargo, CargoArguments};
pub use command::run;
pub use report::report;
pub use settings::{CheckArguments, request};
