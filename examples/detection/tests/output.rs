//! What the example says on the real runtime.

use std::process::Command;

use cudalock_kernels::toolkit;

#[test]
fn with_no_gpu_it_names_the_toolkit_and_says_that_nothing_ran() {
    let mut example = Command::new(env!("CARGO_BIN_EXE_detection"));
    let output = example.env("CUDA_VISIBLE_DEVICES", "-1").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let (major, minor) = toolkit::runtime_release().unwrap();
    let runtime = format!("runtime  {major}.{minor}, ");
    for words in [toolkit::NVCC, &runtime, toolkit::ARCHS, "were not run"] {
        assert!(text.contains(words), "no `{words}` in:\n{text}");
    }
    assert!(!text.contains("agrees"), "{text}");
}
