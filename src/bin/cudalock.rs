//! The same command under its own name, for those who have no Cargo.

fn main() -> std::process::ExitCode {
    cargo_cudalock::main(cudalock_core::model::CommandName::Alone)
}
