//! `explain`: a page of the manual, by its code or by an error as it was printed.

mod command;
mod named_files;
mod paste;
mod recognition;
mod symptoms;

pub use command::{ExplainArguments, run};
