//! Fetched libraries, compile commands and kernel lists in version 1 of their formats, which later releases
//! will meet. No fixture here may be edited.

use std::fs;

use cudalock_test_support::{Sandbox, stand_in, write};
use serde_json::{Value, json};

use crate::{allow_cargo, assert_includes, cudalock, document};

#[test]
fn fetched_libraries_are_found_by_their_markers_and_not_fetched_again() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    write(
        &toolkit.root.join("before.sh"),
        "echo 'int proof;' >$output.cu; source=$output.cu",
    );
    let libraries = sandbox.root.join("home/.cache/cudalock/libraries");
    let (curand, cutlass) = (
        libraries.join("13.0/curand"),
        libraries.join("any/cutlass-4.2.0.0"),
    );
    write(&curand.join("include/curand.h"), "");
    write(&cutlass.join("include/cutlass/cutlass.h"), "");
    let flags = ["-shared", "-Wl,-soname,libcurand.so.10"];
    stand_in::gcc("", &curand.join("lib/libcurand.so.10"), &flags);
    sandbox
        .compile(&["library=curand"])
        .failed_with("library-not-found");

    write(
        &curand.join("library"),
        "format=1\nfile=include/curand.h\nfile=lib/libcurand.so.10\n",
    );
    write(&cutlass.join("library"), "format=1\nfile=include/cutlass\n");
    sandbox.compile(&["library=curand"]).succeeded();
    let installed = cudalock(&sandbox, "install --with curand,cutlass --format json");
    assert_includes(
        &document(installed.succeeded()),
        &json!({"libraries": [curand, cutlass]}),
    );
}

/// `{package}` stands for the package's folder.
const COMMANDS: &str = "format=1
directory={package}
platform=x86_64-unknown-linux-gnu
nvcc=13.0
system={package}/cuda
standard={package}/standard
plain=-DFOR_ALL
flag=-rdc=true
source={package}/k.cu
plain=-DOWN
arch=sm_86
";

#[test]
fn recorded_commands_become_a_compilation_database() {
    let mut sandbox = Sandbox::new();
    allow_cargo(&mut sandbox);
    let commands = COMMANDS.replace("{package}", sandbox.package.to_str().unwrap());
    let script = format!(
        "fn main() {{\n\
         let folder = std::env::var(\"OUT_DIR\").unwrap() + \"/cudalock\";\n\
         std::fs::create_dir_all(&folder).unwrap();\n\
         std::fs::write(folder + \"/commands\", {commands:?}).unwrap();\n}}\n"
    );
    sandbox
        .write(
            "Cargo.toml",
            "[package]\nname = 'app'\nedition = '2024'\n[features]\non = []\n[workspace]",
        )
        .write("build.rs", script)
        .write("src/lib.rs", "")
        .write("cuda/cuda.h", "")
        .write("standard/vector", "")
        .write("k.cu", "");
    let words = "compile-commands --format json --manifest-path Cargo.toml -p app --release -- --features on";
    let (path, source) = (
        sandbox.package.join("compile_commands.json"),
        sandbox.package.join("k.cu"),
    );
    assert_includes(
        &document(cudalock(&sandbox, words).succeeded()),
        &json!({"path": path, "files": [source]}),
    );

    let database: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_includes(
        &database,
        &json!([{"directory": sandbox.package, "file": source}]),
    );
    let arguments = database[0]["arguments"].to_string();
    for recorded in [
        "package/cuda",
        "package/standard",
        "-DFOR_ALL",
        "-DOWN",
        "-fgpu-rdc",
        "-D__CUDA_ARCH__=860",
    ] {
        assert!(arguments.contains(recorded), "{recorded} in {arguments}");
    }
}

#[test]
fn a_shipped_kernel_list_gives_the_items_where_nothing_is_compiled() {
    let mut sandbox = Sandbox::new();
    let list = "format=1\nmodule=K\nkernel=fill 8 4\nkernel=no_parameters\nunchecked=odd\n";
    sandbox
        .set("CUDALOCK_MODE", "skip")
        .write("k.cu", "")
        .write("kernels.txt", list);
    sandbox
        .script(&["file=k.cu", "kernel_list=kernels.txt", "compile_ptx=ptx"])
        .succeeded();
    let items = fs::read_to_string(sandbox.out_dir.join("ptx/kernels.rs")).unwrap();
    for item in ["pub mod k", "FILL", "NO_PARAMETERS", "ODD"] {
        assert!(items.contains(item), "{item} in {items}");
    }
}
