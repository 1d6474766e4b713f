//! `compile-commands`, and a real clangd on the database that it writes.

use std::fs;
use std::path::{Path, PathBuf};

use cudalock_core::system::files;
use cudalock_test_support::{Outcome, checkout, real, shared_target, stand_in};
use serde_json::{Value, json};

use crate::world::World;

fn workspace(nvcc: &Path, archs: &str, script: &str) -> World {
    let mut world = World::new();
    world
        .0
        .set("CUDALOCK_NVCC", nvcc)
        .set("CUDALOCK_ARCHS", archs)
        .set("CARGO", env!("CARGO"))
        .set("CARGO_TARGET_DIR", shared_target())
        .set("CARGO_NET_OFFLINE", "true")
        .set("CARGO_INCREMENTAL", "0")
        .write_crate(".", "app", "", script)
        .write("src/lib.rs", "");
    world
}

/// The arguments of each entry for a file.
fn commands_of(world: &World, file: &str) -> Vec<Vec<String>> {
    let database = fs::read(world.path("compile_commands.json")).unwrap();
    let entries: Vec<Value> = serde_json::from_slice(&database).unwrap();
    let own = entries
        .into_iter()
        .filter(|entry| entry["file"] == json!(world.path(file)));
    own.map(|mut entry| serde_json::from_value(entry["arguments"].take()).unwrap())
        .collect()
}

#[test]
fn each_file_gets_its_own_command_even_if_the_build_fails() {
    let parts = cudalock_test_support::Sandbox::named("the toolkit of an editor");
    let script = r#"cudalock::Build::new().define("TEXT", "\"a, b\"").include("my headers")
        .file_with("k.cu", ["-DOWN=1"]).file_for("old.cu", "<9.0").file("host.cpp").compile("kernels");"#;
    let world = workspace(&parts.toolkit("cuda", "13.0").nvcc, "8.0;9.0", script);
    world
        .0
        .write(
            "k.cu",
            format!("#include <a.cuh>\n#error unfinished\n{}", stand_in::SOURCE),
        )
        .write("my headers/a.cuh", "#include \"../b.h\"\n")
        .write("b.h", "")
        .write("old.cu", "")
        .write("host.cpp", "#include \"b.h\"\n");

    world.0.write("compile_commands.json", "mine");
    world
        .run(&["compile-commands"])
        .exited(2)
        .says("is left as it is");
    assert_eq!(
        fs::read(world.path("compile_commands.json")).unwrap(),
        b"mine"
    );

    let foreign = json!([{"directory": "/", "file": world.path("other.c"), "arguments": ["cc"]}]);
    world.0.write("compile_commands.json", foreign.to_string());
    for _ in 0..2 {
        world
            .run(&["compile-commands"])
            .succeeded()
            .says("the build failed")
            .says("sources and headers: 5");
    }
    assert_eq!(commands_of(&world, "other.c"), [["cc"]]);
    let has = |file: &str, argument: &str| {
        let [command] = &commands_of(&world, file)[..] else {
            panic!("{file} has not exactly one entry");
        };
        command.iter().any(|given| given == argument)
    };
    for file in ["k.cu", "my headers/a.cuh", "b.h"] {
        for argument in [
            "-xcuda",
            "-DTEXT=\"a, b\"",
            "-DOWN=1",
            "-D__CUDA_ARCH__=900",
        ] {
            assert!(has(file, argument), "{file} lacks {argument}");
        }
    }
    assert!(has("old.cu", "-D__CUDA_ARCH__=800") && !has("old.cu", "-DOWN=1"));
    assert!(has("host.cpp", "-xc++") && !has("host.cpp", "-xcuda"));
}

#[test]
fn with_nothing_to_describe_no_database_is_written() {
    let world = workspace("off".as_ref(), "8.0", "");
    world
        .run(&["compile-commands"])
        .exited(2)
        .says("no build script compiled anything");
    assert!(!world.path("compile_commands.json").exists());
    fs::remove_file(world.path("Cargo.toml")).unwrap();
    world
        .run(&["compile-commands"])
        .exited(2)
        .says("cannot find the workspace");
}

/// What kernel crates commonly use, and ours does not.
const COMMON_USES: &str = r#"
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>
#include <algorithm>
#include <cstdio>
static_assert(__CUDACC_VER_MAJOR__ >= 12);
__managed__ int calls;
__global__ void common(half *h, __nv_bfloat16 *b, float *f) {
    calls++;
    atomicAdd(b, b[1]);
    *h = __hadd(h[0], h[1]);
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
    nvcuda::wmma::fill_fragment(sums, 0.f);
    cooperative_groups::this_thread_block().sync();
    printf("%f", __reduce_add_sync(~0u, 1) + max(1, 2) + rsqrtf(__ldg(f)));
}
void launch_common(int n, size_t most) { common<<<max(n, 1), min(most, size_t(32))>>>(0, 0, 0); calls--; }
"#;

fn clangd_opens_our_kernels(release: &str, archs: &str) {
    // The first has clangd, and the second the headers that it needs.
    let prefix = real::conda("clangd-22", &["clang-tools=22", "clang-22"]);
    let (Some(prefix), Some(nvcc)) = (prefix, real::nvcc(release)) else {
        return;
    };
    let script = r#"cudalock::Build::new().file("cuda").std("c++17").compile("kernels");"#;
    let world = workspace(&nvcc, archs, script);
    world.0.write("cuda/uses.cu", COMMON_USES);
    for file in files::glob(&checkout().join("kernels/cuda"), "*") {
        world.copy(&file, &format!("cuda/{}", files::name(&file)));
    }
    world
        .run(&["compile-commands"])
        .succeeded()
        .never_says("failed");

    let check = |file: &PathBuf| {
        let mut clangd = world.0.command(prefix.join("bin/clangd"));
        // Otherwise it also tries each of its refactorings at each token.
        Outcome::of(
            clangd
                .arg("--check-locations=false")
                .arg(format!("--check={}", file.display())),
        )
    };
    let opened = files::list(&world.path("cuda"));
    assert!(opened.len() > 10);
    for file in &opened {
        check(file)
            .succeeded()
            .says("Compile command from CDB is")
            .says("0 errors");
    }
    for (file, mistake, error) in [
        (
            "nms.cu",
            "#if __CUDA_ARCH__ >= 800\n__global__ void k() { misspelt(); }\n#endif",
            "undeclared identifier 'misspelt'",
        ),
        (
            "roi.cuh",
            "void host();\n__global__ void k() { host(); }",
            "call to 'host'",
        ),
    ] {
        let path = world.path(&format!("cuda/{file}"));
        fs::write(&path, fs::read_to_string(&path).unwrap() + mistake).unwrap();
        check(&path).exited(3).says(error).says("1 errors");
    }
}

#[test]
#[ignore = "fetches clangd, which takes 1 GB; `.ci/run` runs it"]
fn clangd_shows_only_real_errors_with_the_newest_toolkit() {
    clangd_opens_our_kernels("13.5", "12.0");
}

#[test]
#[ignore = "fetches clangd, which takes 1 GB"]
fn clangd_shows_only_real_errors_with_the_oldest_toolkit() {
    clangd_opens_our_kernels("12.0", "8.0");
}
