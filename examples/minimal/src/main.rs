//! Squares a few numbers on the GPU.

use std::ffi::{CStr, c_char};
use std::process::ExitCode;

unsafe extern "C" {
    fn square(values: *mut f32, count: usize) -> *const c_char;
}

fn main() -> ExitCode {
    let mut values = [1.0, 2.0, 3.0];
    // SAFETY: the pointer and the count describe `values`.
    let error = unsafe { square(values.as_mut_ptr(), values.len()) };
    if error.is_null() {
        println!("{values:?}");
        return ExitCode::SUCCESS;
    }
    // SAFETY: CUDA's messages are C strings that last as long as the program.
    eprintln!(
        "CUDA: {}",
        unsafe { CStr::from_ptr(error) }.to_string_lossy()
    );
    ExitCode::FAILURE
}
