//! `run` and `env`: their options, variables and exit statuses, and the CUDA home that they make.

use std::fs;
use std::path::PathBuf;

use cudalock_test_support::{Outcome, Sandbox, stand_in, write};
use serde_json::{Value, json};

use crate::{assert_includes, cudalock, document, host, library};

fn sandbox() -> Sandbox {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    sandbox.program("true", "exit 0");
    sandbox
}

fn variables(sandbox: &Sandbox, options: &str) -> Value {
    let outcome = cudalock(sandbox, &format!("env --format json {options}"));
    let mut document = document(outcome.succeeded());
    assert_eq!(document["schema"], 1);
    document["env"].take()
}

fn home(sandbox: &Sandbox) -> PathBuf {
    variables(sandbox, "")["CUDA_HOME"].as_str().unwrap().into()
}

#[test]
fn env_gives_every_tools_variables_as_json_or_for_a_shell() {
    let sandbox = sandbox();
    let (home, compiler) = (home(&sandbox), sandbox.root.join("tools/g++"));
    let nvcc = home.join("bin/nvcc");
    let variables = variables(&sandbox, "");
    let expected = json!({
        "CUDA_PATH": home, "CUDA_ROOT": home, "CUDAToolkit_ROOT": home, "CUDA_TOOLKIT_ROOT_DIR": home,
        "NVCC": nvcc, "CUDACXX": nvcc, "CUDALOCK_NVCC": sandbox.root.join("cuda/bin/nvcc"),
        "CUDAHOSTCXX": compiler, "NVCC_CCBIN": compiler,
        "TORCH_CUDA_ARCH_LIST": "8.0", "CUDA_COMPUTE_CAP": "80",
        "CUDAARCHS": "80-real", "CMAKE_CUDA_ARCHITECTURES": "80-real",
    });
    assert_includes(&variables, &expected);
    for name in ["PATH", "LIBRARY_PATH", "LD_RUN_PATH", "LD_LIBRARY_PATH"] {
        let list = variables[name].as_str().unwrap();
        assert!(list.starts_with(home.to_str().unwrap()), "{name}={list}");
    }

    let script = cudalock(&sandbox, "env").succeeded().stdout.clone() + "echo \"$CUDA_HOME\"";
    let printed = Outcome::of(sandbox.command("/bin/sh").args(["-c", &script]));
    assert_eq!(printed.stdout.trim_end(), home.to_str().unwrap());
}

#[test]
fn the_options_choose_the_toolkit_and_the_host() {
    let sandbox = sandbox();
    let older = sandbox.toolkit("system/usr/local/cuda", "12.4");
    host(&sandbox, "12.4");
    for options in ["--release 12.4", "--release 12 --offline", "--host host.so"] {
        let expected = json!({"CUDALOCK_NVCC": older.nvcc});
        assert_includes(&variables(&sandbox, options), &expected);
        cudalock(&sandbox, &format!("run {options} -- true")).succeeded();
    }
    let expected = json!({"CUDALOCK_HOST": sandbox.package.join("host.so"), "FORCE_CUDA": "1"});
    assert_includes(&variables(&sandbox, "--host host.so"), &expected);
    cudalock(&sandbox, "run --host none -- true").succeeded();
    cudalock(&sandbox, "env --with cublas --offline").exited(2);
}

#[test]
fn run_has_the_commands_status_unless_it_cannot_start_or_its_product_is_bad() {
    let sandbox = sandbox();
    sandbox.program("fails", "exit 7");
    sandbox.write("not-a-program", "");
    // It needs a runtime that the loader will not find.
    let runtime =
        stand_in::shared_runtime(&sandbox.root.join("hidden"), "13.0", &stand_in::EXPORTS);
    let bad = library(&sandbox, "../bad.so", "", &[runtime.to_str().unwrap()]);
    sandbox.program("makes", &format!("cp '{}' \"$1\"", bad.display()));
    for (words, status) in [
        ("run -- true", 0),
        ("run true", 0),
        ("run -- fails", 7),
        ("run -- makes first.so", 1),
        ("run --no-check -- makes second.so", 0),
        ("run --release 12.9 --offline -- true", 2),
        ("run -- ./not-a-program", 126),
        ("run -- absent", 127),
    ] {
        let outcome = cudalock(&sandbox, words);
        assert_eq!(outcome.status, Some(status), "{words}:\n{}", outcome.text());
        assert_eq!(outcome.stdout, "", "{words}");
    }
}

#[test]
fn a_home_has_the_layout_of_nvidias_installer() {
    let sandbox = sandbox();
    write(&sandbox.root.join("cuda/lib64/stubs/libcuda.so"), "");
    let home = home(&sandbox);
    assert!(home.starts_with(sandbox.root.join("home/.cache/cudalock/homes")));
    for path in [
        "bin/nvcc",
        "bin/cc",
        "bin/g++",
        "include/cuda_runtime_api.h",
        "lib64/libcudart.so",
        "lib/libcudart.so.13",
        "lib64/stubs/libcuda.so",
    ] {
        assert!(home.join(path).exists(), "{path}");
    }
    let marker = fs::read_to_string(home.join("home")).unwrap();
    let start = format!(
        "format=1\nnvcc={}/cuda/bin/nvcc\ncontents=",
        sandbox.root.display()
    );
    assert!(marker.starts_with(&start), "{marker}");
}

/// Programs hold a home's path as their run path, so one that an earlier release made must stay usable.
#[test]
fn a_home_of_version_1_is_renewed_under_the_same_path() {
    let sandbox = sandbox();
    let (toolkit, compiler) = (sandbox.root.join("cuda"), sandbox.root.join("tools/g++"));
    let choices = format!("(1, {toolkit:?}, {compiler:?}, [], [])");
    let hash = twox_hash::XxHash3_128::oneshot(choices.as_bytes()) as u32;
    let (homes, name) = (
        sandbox.root.join("home/.cache/cudalock/homes"),
        format!("13.0-{hash:08x}"),
    );
    let version = format!(".versions/{name}/version-0123456789abcdef");
    let marker = format!(
        "format=1\nnvcc={}/bin/nvcc\ncontents={:032x}\n",
        toolkit.display(),
        1
    );
    write(&homes.join(&version).join("home"), marker);
    std::os::unix::fs::symlink(version, homes.join(&name)).unwrap();

    assert_eq!(home(&sandbox), homes.join(&name));
    assert!(homes.join(name).join("lib64/libcudart.so.13").exists());
}
