//! The `inspect` subcommand, which shows what is inside a file without judging it.

pub mod inspection;
pub mod kernels;
