//! Real compilers against real runtimes.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use cudalock_test_support::{Outcome, Sandbox, real, stand_in, write_program};

use super::KERNEL;

const RUNTIMES: [(u32, u32); 17] = [
    (11, 7),
    (11, 8),
    (12, 0),
    (12, 1),
    (12, 2),
    (12, 3),
    (12, 4),
    (12, 5),
    (12, 6),
    (12, 8),
    (12, 9),
    (13, 0),
    (13, 1),
    (13, 2),
    (13, 3),
    (13, 4),
    (13, 5),
];

fn against_every_runtime(major: u32, minor: u32) {
    let Some(nvcc) = real::nvcc(&format!("{major}.{minor}")) else {
        return;
    };
    let mut sandbox = Sandbox::with(&nvcc, KERNEL);
    for runtime in RUNTIMES {
        let release = format!("{}.{}", runtime.0, runtime.1);
        let outcome = sandbox
            .set("CUDALOCK_CUDART", real::runtime(&release))
            .compile(&[]);
        if runtime.0 != major {
            outcome
                .failed_with("release-mismatch")
                .says(format!("the CUDA {release} runtime"))
                .never_says("compiling");
        } else if runtime.1 < minor {
            outcome
                .succeeded()
                .says("warning[runtime-older]")
                .says(format!("the CUDA {release} runtime"));
        } else {
            outcome.succeeded().never_says("warning[");
        }
    }
}

#[test]
fn nvcc_12_0_against_every_runtime() {
    against_every_runtime(12, 0);
}

#[test]
fn nvcc_12_9_against_every_runtime() {
    against_every_runtime(12, 9);
}

#[test]
fn nvcc_13_0_against_every_runtime() {
    against_every_runtime(13, 0);
}

#[test]
fn nvcc_13_5_against_every_runtime() {
    against_every_runtime(13, 5);
}

#[test]
fn a_cdylib_from_nvcc_13_is_stopped_on_runtime_11_8() {
    let mut sandbox = Sandbox::with(&real::nvcc_13(), KERNEL);
    sandbox
        .set("CUDALOCK_CUDART", real::runtime("11.8"))
        .set("RUST_BACKTRACE", "1")
        .write("src/lib.rs", "");
    sandbox.write_crate(
        ".",
        "plugin",
        "[lib]\ncrate-type = [\"cdylib\"]",
        r#"cudalock::Build::new().file("k.cu").compile("kernels");"#,
    );
    sandbox
        .cargo(&["build"])
        .failed_with("release-mismatch")
        .never_says("compiling k.cu")
        .never_says("started by hand")
        .never_says("stack backtrace");
    sandbox
        .set("CUDALOCK_ALLOW", "release-mismatch")
        .cargo(&["build"])
        .failed_with("unresolved-symbol")
        .says("`__cudaLaunchKernel`");
}

#[test]
fn runtime_9_0_lacks_what_nvcc_12_9_needs() {
    let Some(nvcc) = real::nvcc("12.9") else {
        return;
    };
    let mut sandbox = Sandbox::with(&nvcc, KERNEL);
    let runtime = stand_in::shared_runtime(
        &sandbox.root.join("old"),
        "9.0",
        &stand_in::exports_of_9_0(),
    );
    let outcome = sandbox
        .set("CUDALOCK_CUDART", runtime)
        .set("CUDALOCK_ALLOW", "release-mismatch")
        .compile(&[]);
    outcome
        .failed_with("unresolved-symbol")
        .says("`__cudaRegisterFatBinaryEnd`")
        .says("`__cudaPopCallConfiguration`")
        .never_says("`cudaLaunchKernel`");
}

#[test]
fn a_newer_call_is_caught_when_the_loader_takes_an_older_minor() {
    let Some(nvcc) = real::nvcc("12.9") else {
        return;
    };
    let mut sandbox = Sandbox::with(
        &nvcc,
        "int f(int *device) { return cudaStreamGetDevice(0, device); }",
    );
    let older = real::runtime("12.0");
    let outcome = sandbox
        .set("LD_LIBRARY_PATH", older.parent().unwrap())
        .compile(&["cudart=shared"]);
    outcome
        .failed_with("unresolved-symbol")
        .says("`cudaStreamGetDevice`")
        .says(&older)
        .says("`LD_LIBRARY_PATH`");
    // The same, when it is the linker that is given the older one.
    sandbox
        .unset("LD_LIBRARY_PATH")
        .set("CUDALOCK_CUDART", older)
        .compile(&[])
        .failed_with("unresolved-symbol");
}

#[test]
fn pinning_only_the_nvcc_wheel_is_a_mixed_toolkit() {
    let (old, new) = (real::nvcc_13(), real::nvcc("13.5").unwrap());
    let mut sandbox = Sandbox::with(&old, KERNEL);
    let root = sandbox.root.join("site-packages/nvidia/cu13");
    fs::create_dir_all(&root).unwrap();
    Outcome::of(
        Command::new("cp")
            .arg("-a")
            .arg(old.parent().unwrap())
            .arg(&root),
    )
    .succeeded();
    for part in ["nvvm", "include", "lib"] {
        symlink(new.with_file_name("..").join(part), root.join(part)).unwrap();
    }
    sandbox.set("CUDALOCK_NVCC", root.join("bin/nvcc"));
    sandbox
        .compile(&[])
        .failed_with("mixed-toolkit")
        .says("cicc is from 13.5")
        .says("pip install 'nvidia-cuda-nvcc==13.0.*'")
        .says("'nvidia-nvvm==13.0.*'");
    // The finding is certain: nvcc does fail.
    sandbox
        .set("CUDALOCK_ALLOW", "mixed-toolkit")
        .compile(&[])
        .failed_with("compile-failed");
}

#[test]
fn a_link_or_a_wrapper_compiles() {
    let nvcc = real::nvcc_13();
    let mut sandbox = Sandbox::with(&nvcc, KERNEL);
    let on_path = sandbox.unset("CUDALOCK_NVCC").root.join("bin/nvcc");
    symlink(&nvcc, &on_path).unwrap();
    sandbox.compile(&[]).succeeded().says("compiling k.cu");
    fs::remove_file(&on_path).unwrap();
    write_program(&on_path, &format!("exec '{}' \"$@\"", nvcc.display()));
    sandbox.compile(&[]).succeeded().says("compiling k.cu");
}

#[test]
fn a_header_that_declares_rsqrt_as_new_glibc_does_names_the_release_that_works() {
    let sandbox = Sandbox::with(&real::nvcc_13(), KERNEL);
    sandbox.write(
        "glibc/math.h",
        "#include_next <math.h>\nextern \"C\" double rsqrt(double) noexcept(true);\n",
    );
    sandbox
        .compile(&["include=glibc"])
        .failed_with("compile-failed")
        .says("CUDA 13.2 is the first release that works");
}

#[test]
fn nvccs_errors_and_warnings_reach_the_user_whole() {
    let sandbox = Sandbox::with(&real::nvcc_13(), "__global__ void k() { int idle; }");
    for _cached in [false, true] {
        sandbox
            .compile(&[])
            .succeeded()
            .says("cargo:warning=warning[compiler-warning]")
            .says("\"idle\" was declared but never referenced");
    }
    sandbox.write("k.cu", "__global__ void k() { oops; }");
    sandbox
        .compile(&[])
        .failed_with("compile-failed")
        .says("k.cu(1): error: identifier \"oops\" is undefined");
}
