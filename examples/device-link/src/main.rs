//! Runs a kernel that calls a device function of another file.

use std::process::ExitCode;

unsafe extern "C" {
    safe fn longest(steps: &mut u32) -> i32;
}

fn main() -> ExitCode {
    let mut steps = 0;
    let status = longest(&mut steps);
    if status != 0 {
        eprintln!("CUDA: error {status}");
        return ExitCode::FAILURE;
    }
    println!("the longest sequence takes {steps} steps");
    ExitCode::SUCCESS
}
