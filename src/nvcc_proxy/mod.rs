//! `cudalock __nvcc REAL_NVCC ARGS...`: nvcc for other build tools, with the cache of its stages.
//!
//! The caller sees the output file, depfile, messages and status that nvcc itself would give. A call that
//! is not one compile of a CUDA source, or that meets anything unfamiliar, becomes the real nvcc. Either way
//! it gets the home's host compiler and targets, unless it names its own.

mod call;
mod compile;
mod depfile;

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use cudalock_core::install::Progress;
use cudalock_core::system::Env;

/// The first argument that selects this subcommand. clap must not see the rest, which are nvcc's.
pub const SUBCOMMAND: &str = "__nvcc";

/// A shell's status for a command that it cannot run.
const CANNOT_RUN: u8 = 127;

pub fn run(arguments: &[OsString]) -> ExitCode {
    let Some((nvcc, arguments)) = arguments.split_first() else {
        Progress::Shown.say(&format!(
            "`{SUBCOMMAND}` takes the path of nvcc, and then its arguments"
        ));
        return ExitCode::from(2);
    };
    let env = Env::capture();
    let call = call::Call::read(&env, arguments);
    let mut command = Command::new(nvcc);
    command.args(call.iter().flat_map(|call| call.defaults(&env)));
    let is_text = arguments.iter().all(|word| word.to_str().is_some());
    if let Some(call) = call
        && is_text
        && call.is_plain_compile()
        && let Some(status) = compile::through_cache(&env, &command, &call)
    {
        return ExitCode::from(status);
    }
    become_program(command.args(arguments)).unwrap_or_else(|error| {
        Progress::Shown.say(&format!("cannot run {}: {error}", nvcc.display()));
        ExitCode::from(CANNOT_RUN)
    })
}

fn become_program(command: &mut Command) -> std::io::Result<ExitCode> {
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(command));
    #[cfg(not(unix))]
    std::process::exit(command.status()?.code().unwrap_or(1))
}
