//! Device code that other builds made: which runtime it gets, and which driver it needs.

use std::path::PathBuf;
use std::process::Command;

use cudalock_test_support::{Outcome, Sandbox, real};
use serde_json::json;

use crate::world::{KERNEL, MAIN, NONE, World, compiled, kernel};

const OLD: &str = "__global__ void left_behind() {}\n\
                   extern \"C\" void old() { left_behind<<<1, 1>>>(); }\n";
const SASS: &str = "-gencode=arch=compute_80,code=sm_80";
const MISMATCH: [&str; 1] = ["error[release-mismatch]"];

fn static_runtime(release: &str) -> PathBuf {
    real::runtime(release).with_file_name("libcudart_static.a")
}

fn run(world: &World, line: &str) {
    let (program, words) = line.split_once(' ').unwrap();
    let mut command = Command::new(program);
    command.current_dir(&world.0.package);
    Outcome::of(command.args(words.split(' '))).succeeded();
}

/// A world with `old.o` from nvcc 12.9, and `new.o` and the runtime `static.a` from 13.0.
fn half_migrated(old_source: &str) -> Option<World> {
    let world = World::new();
    world.copy(
        compiled("12.9", old_source, &format!("-c {SASS}"))?,
        "old.o",
    );
    world.copy(kernel("13.0")?, "new.o");
    world.copy(static_runtime("13.0"), "static.a");
    Some(world)
}

#[test]
fn code_that_was_left_behind_is_named_however_the_program_is_linked() {
    let Some(world) = half_migrated(OLD) else {
        return;
    };
    let mut stamped = Sandbox::named("stamped");
    stamped.write("k.cu", KERNEL);
    stamped.set("CUDALOCK_NVCC", real::nvcc_13());
    stamped
        .set("CUDALOCK_ARCHS", "8.0")
        .compile(&[])
        .succeeded();
    world.0.write("stamped.a", stamped.archive());
    let shared = format!("{} -Wl,-rpath,$ORIGIN/rt", world.runtime("rt", "13.0"));
    for new in ["new.o", "-Wl,-u,launch stamped.a"] {
        for runtime in ["static.a", &shared] {
            world.build("app", MAIN, &format!("-s {new} old.o {runtime}"));
            assert_eq!(world.faults("app"), MISMATCH, "{new} {runtime}");
            world
                .check("app")
                .says("nvcc 12.9 built")
                .says("left_behind");
        }
    }
    world.build("app", MAIN, "-s new.o static.a");
    assert_eq!(world.faults("app"), NONE);
}

#[test]
fn one_old_fatbin_is_found_among_more_new_ones_than_are_sampled() {
    let new =
        "static __global__ void k() {}\nstatic void *keep __attribute__((used)) = (void *)k;\n";
    let (Some(world), Some(object)) = (
        half_migrated(OLD),
        compiled("13.0", new, &format!("-c {SASS}")),
    ) else {
        return;
    };
    world.copy(object, "many.o");
    // Of 102 fatbins every second one is sampled, and the old one is not among those.
    let many = "many.o ".repeat(100);
    world.build("app", MAIN, &format!("-s new.o old.o {many}static.a"));
    assert_eq!(world.faults("app"), MISMATCH);
    world.check("app").says("nvcc 12.9 built fatbin 2 of 102");
}

#[test]
fn a_call_that_binds_to_a_second_runtime_does_not_shift_the_blame() {
    let source =
        format!("{OLD}int ask(cudaDeviceProp *p) {{ return cudaGetDeviceProperties(p, 0); }}");
    let Some(world) = half_migrated(&source) else {
        return;
    };
    let [old, new] = ["12.9", "13.0"].map(|release| world.runtime("rt", release));
    for runtimes in [
        format!("static.a {old}"),
        format!("{new} {old}"),
        "static.a".to_owned(),
    ] {
        world.library(
            "ext.so",
            "",
            &format!("new.o old.o {runtimes} -Wl,-rpath,$ORIGIN/rt"),
        );
        world
            .check("ext.so")
            .exited(1)
            .says("nvcc is CUDA 12.9, but ext.so would take the CUDA 13.0 runtime")
            .says("rebuild the CUDA 12.9 code")
            .never_says("nvcc is CUDA 13.0")
            .never_says("link a runtime into it");
    }
}

#[test]
fn code_with_a_private_runtime_is_no_fault() {
    let Some(world) = half_migrated(OLD) else {
        return;
    };
    world.copy(static_runtime("12.9"), "theirs.a");
    run(
        &world,
        "ld -r --force-group-allocation old.o theirs.a -o private.o",
    );
    run(&world, "objcopy --keep-global-symbol=old private.o");
    let shared = format!("{} -Wl,-rpath,$ORIGIN/rt", world.runtime("rt", "13.0"));
    for runtime in ["static.a", &shared] {
        world.build("app", MAIN, &format!("-s new.o private.o {runtime}"));
        assert_eq!(world.faults("app"), NONE, "{runtime}");
        assert_eq!(world.faults("app --driver 575"), ["error[driver-too-old]"]);
    }
}

#[test]
fn old_machine_code_is_excused_beside_a_library_that_is_known_to_carry_some() {
    let Some(world) = half_migrated(OLD) else {
        return;
    };
    let source = format!("const char *variable = \"CUSPARSE_LOG_LEVEL\";\n{MAIN}");
    world.build("app", &source, "new.o old.o static.a");
    assert_eq!(world.faults("app"), NONE);
    world.check("app").says("note[not-judged]");
    world.copy(compiled("12.9", OLD, "-c -arch=sm_80").unwrap(), "old.o");
    world.build("app", &source, "new.o old.o static.a");
    assert_eq!(world.faults("app"), MISMATCH);
}

#[test]
fn zstandard_needs_driver_550_in_any_kind_of_file() {
    let world = World::new();
    let object = |mode| {
        compiled(
            "12.9",
            KERNEL,
            &format!("-c {SASS} -Xfatbin=-compress-all --compress-mode={mode}"),
        )
    };
    let (Some(zstd), Some(lz4)) = (object("size"), object("speed")) else {
        return;
    };
    world.copy(static_runtime("12.9"), "static.a");
    world.extension("folder/ext.so", &zstd, "static.a");
    for path in ["kernel.o", "folder/ext.so", "folder"] {
        let faults = |driver| world.faults(&format!("{path} --gpu A100 --driver {driver}"));
        assert_eq!(faults(535), ["error[driver-too-old]"], "{path}");
        assert_eq!(faults(550), NONE);
    }
    assert_eq!(world.inspect("folder/ext.so")["min_driver"], "550");
    world.extension("folder/ext.so", &lz4, "static.a");
    assert_eq!(world.faults("folder --gpu A100 --driver 535"), NONE);
    assert_eq!(world.inspect("folder/ext.so")["min_driver"], "525");
}

#[test]
fn inspect_states_the_oldest_driver() {
    let world = World::new();
    world.sound_extension(&kernel("13.0").unwrap());
    world.run(&["inspect", "ext.so"]).says("580 or later");
    let plain = world.library("plain.so", "", "");
    assert_eq!(world.inspect(plain)["min_driver"], json!(null));
    world.0.write("k.ptx", ptx("8.4", "k"));
    assert_eq!(world.inspect("k.ptx")["min_driver"], "550");
}

#[test]
fn relocatable_ptx_serves_newer_gpus_through_its_device_link() {
    let world = World::new();
    let object = compiled("13.0", KERNEL, "-c -rdc=true -arch=sm_80").unwrap();
    world.copy(object, "rdc.o");
    let link = "-arch=sm_80 -Xcompiler=-fPIC --cudadevrt=none -dlink rdc.o -o link.o";
    Outcome::of(world.0.command(real::nvcc_13()).args(link.split(' '))).succeeded();
    world.copy(static_runtime("13.0"), "static.a");
    world.build("app", MAIN, "-s rdc.o link.o static.a");
    run(&world, "ar rcs both.a rdc.o link.o");
    for file in ["app", "both.a"] {
        assert_eq!(world.faults(&format!("{file} --gpu 9.0")), NONE);
        assert_eq!(
            world.faults(&format!("{file} --gpu 7.5")),
            ["error[no-kernel-image]"]
        );
    }
    // A fatbin that is not the device link's gains nothing.
    world.copy(
        compiled("13.0", OLD, &format!("-c {SASS}")).unwrap(),
        "plain.o",
    );
    world.build("app", MAIN, "plain.o rdc.o link.o static.a");
    world
        .check("app --gpu 9.0")
        .says("fatbin 1 of 2 has only sm_80")
        .never_says("fatbin 2");
}

fn ptx(version: &str, kernel: &str) -> String {
    format!(
        ".version {version}\n.target sm_80\n.address_size 64\n.visible .entry {kernel}() {{ ret; }}\n"
    )
}

#[test]
fn modules_in_a_folder_are_held_against_the_driver() {
    let world = World::new();
    world.0.write("ptx/a.ptx", ptx("9.0", "a"));
    world.0.write("ptx/b.ptx", ptx("9.0", "b"));
    assert_eq!(
        world.faults("ptx --gpu 8.6 --driver 550"),
        ["error[ptx-too-new]"]
    );
    assert_eq!(world.faults("ptx --gpu 8.6 --driver 580"), NONE);
    world.0.write("ptx/older/a.ptx", ptx("8.0", "a"));
    assert_eq!(
        world.faults("ptx --gpu 8.6 --driver 550"),
        ["error[ptx-too-new]"]
    );
    world.0.write("ptx/older/b.ptx", ptx("8.0", "b"));
    assert_eq!(world.faults("ptx --gpu 8.6 --driver 550"), NONE);

    let cubin = compiled("13.0", KERNEL, &format!("-cubin {SASS}")).unwrap();
    world.copy(cubin, "cubins/k.cubin");
    assert_eq!(
        world.faults("cubins --gpu 8.6 --driver 550"),
        ["error[driver-too-old]"]
    );
    assert_eq!(world.faults("cubins --gpu 8.6,9.0 --driver 580"), NONE);
    world.library("cubins/ext.so", "", "");
    assert_eq!(
        world.faults("cubins --gpu 8.6 --driver 550"),
        ["warning[driver-too-old]"]
    );
}
