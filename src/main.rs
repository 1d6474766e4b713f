//! The `cargo cudalock` command.

fn main() {}
