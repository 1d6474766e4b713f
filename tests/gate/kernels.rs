//! `inspect --kernels` against `cuobjdump -res-usage`, and a build's warning of spills.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_cudalock::formats::device::kernels;
use cudalock_core::system::files;
use cudalock_test_support::{Outcome, Sandbox, checkout, real};
use serde_json::{Value, json};

use crate::world::{World, compiled, json};

/// A kernel that spills, one with recursion, and a static template with shared memory.
const AWKWARD: &str = r#"
extern "C" __global__ void __launch_bounds__(1024, 2) crowded(float *p) {
    float a[64];
#pragma unroll
    for (int i = 0; i < 64; i++) a[i] = p[i * threadIdx.x];
    for (int j = 0; j < p[0]; j++)
#pragma unroll
        for (int i = 0; i < 64; i++) a[i] = a[i] * a[(i + 7) % 64] + j;
#pragma unroll
    for (int i = 0; i < 64; i++) p[i] = a[i];
}
#ifndef ONLY_CROWDED
__device__ __noinline__ int walk(int *p, int n) {
    int a[10];
    for (int i = 0; i < 10; i++) a[i] = p[i];
    return n ? a[*p % 10] + walk(p, n - 1) * walk(p + 1, n - 2) : 0;
}
__global__ void recursive(int *p) { *p = walk(p, *p); }
template <int N> static __global__ void staged(int *p) {
    __shared__ int s[N];
    s[threadIdx.x] = *p;
    __syncthreads();
    *p = s[p[1]];
}
void launch(int *p) { staged<100><<<1, 1>>>(p); }
#endif
"#;

const SM_80: &str = "-gencode=arch=compute_80,code=sm_80";

fn listing(world: &World, file: &Path) -> Value {
    let outcome = world.run(&[
        "inspect",
        "--kernels",
        "--format=json",
        file.to_str().unwrap(),
    ]);
    json(outcome.succeeded())["files"][0].take()
}

/// Asserts that both tools find the same kernels, with the same figures.
fn agrees_with(cuobjdump: &Path, world: &World, file: &Path) {
    let printed = Outcome::of(Command::new(cuobjdump).arg("-res-usage").arg(file));
    let (mut theirs, mut target, mut symbol) = (Vec::new(), "", "");
    for line in printed.succeeded().stdout.lines().map(str::trim) {
        target = line.strip_prefix("arch = ").unwrap_or(target);
        symbol = line.strip_prefix("Function ").unwrap_or(symbol);
        // A device function has no parameters in constant bank 0.
        if let Some((figures, _)) = line
            .split_once(" LOCAL:")
            .filter(|_| line.contains("CONSTANT[0]"))
        {
            theirs.push(format!("{target} {symbol} {figures}"));
        }
    }
    let line = |kernel: &Value| {
        let [target, symbol] = ["target", "symbol"].map(|key| kernel[key].as_str().unwrap());
        let stack = kernel["stack"].to_string().replace("null", "UNKNOWN");
        let (registers, shared) = (&kernel["registers"], &kernel["shared"]);
        format!("{target} {symbol}: REG:{registers} STACK:{stack} SHARED:{shared}")
    };
    let mut ours = Vec::from_iter(
        listing(world, file)["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .map(line),
    );
    ours.sort();
    theirs.sort();
    assert!(!ours.is_empty());
    assert_eq!(ours, theirs, "in {}", file.display());
}

/// A folder with an object for each source of our own kernels.
fn our_kernels(release: &str) -> Option<PathBuf> {
    let (nvcc, sources) = (real::nvcc(release)?, checkout().join("kernels/cuda"));
    let mut hasher = DefaultHasher::new();
    for file in files::list(&sources) {
        fs::read(file).unwrap().hash(&mut hasher);
    }
    Some(real::kept(
        &format!("kernels-{release}-{:x}", hasher.finish()),
        |folder| {
            fs::create_dir_all(folder).unwrap();
            let mut command = Command::new(nvcc);
            command
                .args(["-c", "-std=c++17", "-arch=sm_90", SM_80])
                .args(files::glob(&sources, "*.cu"));
            Outcome::of(command.current_dir(folder)).succeeded();
        },
    ))
}

fn agrees_on_our_kernels(release: &str, cuobjdump: &Path) {
    let (world, Some(folder)) = (World::new(), our_kernels(release)) else {
        return;
    };
    for object in ["nms.o", "roi.o", "deform_conv.o"] {
        agrees_with(cuobjdump, &world, &folder.join(object));
    }
    let awkward = compiled(
        release,
        AWKWARD,
        &format!("-c {SM_80} -Xfatbin=-compress-all"),
    );
    agrees_with(cuobjdump, &world, &awkward.unwrap());
}

#[test]
fn our_kernels_from_nvcc_12_0_agree_with_cuobjdump() {
    // The newer one refuses these cubins.
    if let Some(prefix) = real::conda("cuobjdump-12.9", &["cuda-cuobjdump", "cuda-version=12.9"]) {
        agrees_on_our_kernels("12.0", &prefix.join("bin/cuobjdump"));
    }
}

#[test]
fn our_kernels_from_nvcc_13_5_agree_with_cuobjdump() {
    agrees_on_our_kernels("13.5", &real::cuobjdump());
}

#[test]
fn the_kernels_of_torchvision_agree_with_cuobjdump() {
    let tags = [
        "--platform",
        "manylinux_2_28_x86_64",
        "--python-version",
        "3.11",
    ];
    let wheel = real::pip(
        "torchvision-0.29.2",
        &[&tags[..], &["--no-compile", "torchvision==0.29.2"]].concat(),
    );
    agrees_with(
        &real::cuobjdump(),
        &World::new(),
        &real::only(&wheel, "torchvision/_C*.so"),
    );
}

#[test]
fn kernels_get_readable_names_and_targets_their_bytes() {
    let world = World::new();
    let cubin = compiled("13.5", AWKWARD, &format!("-cubin {SM_80}")).unwrap();
    let size = fs::metadata(&cubin).unwrap().len();
    let sizes = json!([{"target": "sm_80", "bytes": size, "unpacked": size}]);
    assert_eq!(listing(&world, &cubin)["sizes"], sizes);

    let object = compiled("13.5", AWKWARD, "-c -rdc=true -arch=sm_80").unwrap();
    let found = listing(&world, &object);
    let column = |list: &str, key: &str| {
        Value::from_iter(
            found[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row[key].clone()),
        )
    };
    assert_eq!(
        column("kernels", "name"),
        json!(["crowded", "recursive(int*)", "void staged<100>(int*)"])
    );
    // The device link has yet to add up the frames.
    assert_eq!(column("kernels", "stack"), json!([null, null, null]));
    assert_eq!(column("sizes", "target"), json!(["sm_80", "compute_80"]));

    let [cubin, object] = [&cubin, &object].map(|path| path.to_str().unwrap());
    let text = world.run(&["inspect", "--kernels", cubin]);
    text.succeeded()
        .says(format!("sm_80: {size} bytes, 3 kernels"))
        .says(" unknown ");
    let row = text
        .stdout
        .lines()
        .find(|line| line.ends_with("  void staged<100>(int*)"));
    assert_eq!(
        Vec::from_iter(row.unwrap().split_whitespace())[1..3],
        ["400", "0"]
    );

    world.library("plain.so", "", "");
    let several = json(&world.run(&[
        "inspect",
        "--kernels",
        "--format=json",
        cubin,
        "plain.so",
        object,
    ]));
    let files = several["files"].as_array().unwrap();
    assert_eq!(files.len(), 3);
    for file in files {
        let count = if file["kind"] == "shared library" {
            0
        } else {
            3
        };
        assert_eq!(file["kernels"].as_array().unwrap().len(), count);
    }
}

#[test]
fn a_damaged_cubin_is_named_and_the_others_are_listed() {
    let world = World::new();
    let flags =
        format!("-fatbin {SM_80} -gencode=arch=compute_90,code=sm_90 -Xfatbin=-compress-all");
    let mut fatbin = fs::read(compiled("13.5", AWKWARD, &flags).unwrap()).unwrap();
    let frame = cudalock_core::formats::find(&fatbin, &[0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    fatbin[frame] = 0;
    world.0.write("damaged.fatbin", fatbin);
    let outcome = world.run(&["inspect", "--kernels", "damaged.fatbin"]);
    outcome
        .exited(2)
        .says("its sm_80 code in module 1 cannot be read: its packing is damaged")
        .says("3 kernels");

    let mut cubin =
        fs::read(compiled("13.5", AWKWARD, &format!("-cubin {SM_80}")).unwrap()).unwrap();
    for at in 0..cubin.len() {
        cubin[at] ^= 0xff;
        // One byte can make one more symbol into a kernel.
        assert!(
            kernels::parse(&cubin).map_or(0, |found| found.len()) <= 4,
            "at {at}"
        );
        cubin[at] ^= 0xff;
    }
}

#[test]
fn spills_are_a_warning_on_request_and_can_be_denied_from_the_cache() {
    let mut sandbox = Sandbox::with(&real::nvcc_13(), AWKWARD);
    sandbox.set("CUDALOCK_DENY", "register-spill");
    let unasked = ["define=ONLY_CROWDED"];
    sandbox.compile(&unasked).succeeded().never_says("spill");

    let asked = ["define=ONLY_CROWDED", "warn_on_spills"];
    sandbox.set("CUDALOCK_DENY", "compiler-warning");
    let first = sandbox.compile(&asked);
    first
        .succeeded()
        .says("warning[register-spill]: k.cu")
        .says("`crowded` has up to");
    sandbox.set("CUDALOCK_DENY", "register-spill");
    sandbox
        .compile(&asked)
        .failed_with("register-spill")
        .never_says("compiling");
    let module = [&asked[..], &["file=k.cu", "compile_cubin=module"]].concat();
    sandbox.script(&module).failed_with("register-spill");

    sandbox.write("k.cu", AWKWARD.replace("(1024, 2)", "(128)"));
    sandbox.compile(&asked).succeeded().never_says("spill");
}
