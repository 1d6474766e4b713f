//! The `inspect` subcommand, which shows what is inside a file without judging it.

mod inspection;
mod kernels;
mod report;

pub use report::{InspectArguments, run};
