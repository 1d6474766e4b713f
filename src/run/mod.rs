//! `run` and `env`: giving any build tool the CUDA that a build script would choose.

mod arguments;
mod child;
mod choice;
mod command;
mod earlier;
pub mod host;
mod inherited;
mod preparation;
mod products;
pub mod remedies;

pub use arguments::{ChoiceArguments, RunArguments};
pub use command::{print_variables, run};
