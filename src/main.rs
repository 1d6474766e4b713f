//! The `cargo cudalock` command.

fn main() -> std::process::ExitCode {
    cargo_cudalock::main(cudalock_core::model::CommandName::Cargo)
}
