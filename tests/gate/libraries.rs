//! Which libraries the loader would take, here and in an image.

use std::fs;

use cudalock_test_support::{Outcome, real};

use crate::world::{LOADER, MAIN, NONE, World, kernel};

#[test]
fn a_runtime_linked_under_another_majors_name_shows_its_true_release() {
    let (world, Some(object)) = (World::new(), kernel("12.9")) else {
        return;
    };
    world.extension(
        "ext.so",
        &object,
        &format!("{} -Wl,-rpath,$ORIGIN/rt", world.runtime("real", "12.9")),
    );
    world.runtime("rt", "13.0");
    world.link("libcudart.so.13", "rt/libcudart.so.12");
    assert_eq!(
        world.faults("ext.so"),
        ["error[release-mismatch]", "error[unresolved-symbol]"]
    );
    world
        .check("ext.so")
        .says("version `libcudart.so.12`")
        .says("is the CUDA 13.0 runtime");
}

#[test]
fn library_path_shadows_a_dependency_of_a_dependency() {
    let mut world = World::new();
    world.library("lib/libleaf.so", "void newer() {}", "");
    world.library("old/libleaf.so", "", "");
    world.library(
        "lib/libmid.so",
        "void newer(); void f() { newer(); }",
        "lib/libleaf.so -Wl,-rpath,$ORIGIN",
    );
    world.build("app", MAIN, "lib/libmid.so -Wl,-rpath,$ORIGIN/lib");
    assert_eq!(world.faults("app"), NONE);
    let old = world.path("old");
    world.0.set("LD_LIBRARY_PATH", &old);
    let outcome = world.check("app");
    outcome
        .exited(1)
        .says("error[unresolved-symbol]: libmid.so needs `newer()`")
        .says("app -> libmid.so");
    outcome.says(format!("remove {} from `LD_LIBRARY_PATH`", old.display()));
}

#[test]
fn a_variable_that_a_program_copies_is_needed_too() {
    let world = World::new();
    world.library("libdata.so", "int count;", "");
    world.build(
        "app",
        "extern int count; int main() { return count; }",
        "-fno-pic -no-pie libdata.so -Wl,-rpath,$ORIGIN",
    );
    assert_eq!(world.faults("app"), NONE);
    world.library("libdata.so", "", "");
    assert_eq!(world.faults("app"), ["error[unresolved-symbol]"]);
}

#[test]
fn an_image_is_judged_by_its_own_cache_and_links() {
    let mut world = World::new();
    let here = world.runtime("here", "13.0");
    let folder = world.path("here");
    world.0.set("LD_LIBRARY_PATH", folder);
    world.build(
        "image/app/main",
        MAIN,
        &format!("-nodefaultlibs -lc {here}"),
    );
    world.copy(LOADER, &format!("image{LOADER}"));
    for name in ["libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"] {
        let listed = Outcome::of(
            world
                .0
                .command("gcc")
                .arg(format!("-print-file-name={name}")),
        );
        world.copy(listed.stdout.trim(), &format!("image/opt/glibc/{name}"));
    }
    world
        .0
        .write("image/etc/ld.so.conf", "/opt/glibc\n/opt/cuda\n");
    let ldconfig = || {
        Outcome::of(
            world
                .0
                .command("/sbin/ldconfig")
                .args(["-X", "-r", "image"]),
        )
        .succeeded()
        .status
    };
    ldconfig();
    assert_eq!(world.faults("image/app/main"), NONE);
    assert_eq!(
        world.faults("/app/main --sysroot image"),
        ["error[library-not-found]"]
    );

    world.runtime("image/opt/cuda", "13.0");
    assert_eq!(
        world.faults("/app/main --sysroot image"),
        ["error[library-not-found]"]
    );
    ldconfig();
    assert_eq!(world.faults("image/app/main --sysroot image/"), NONE);

    let link = world.path("image/opt/cuda/libcudart.so.13");
    fs::rename(&link, world.path("image/moved")).unwrap();
    world.link("/moved", "image/opt/cuda/libcudart.so.13");
    assert_eq!(world.faults("/app/main --sysroot image"), NONE);
    fs::remove_file(&link).unwrap();
    world.link(world.path(&here), "image/opt/cuda/libcudart.so.13");
    assert_eq!(
        world.faults("/app/main --sysroot image"),
        ["error[library-not-found]"]
    );
}

#[test]
fn the_stub_is_found_on_the_run_time_path_whatever_its_folder() {
    let packages = ["--no-deps", "cuda-driver-dev_linux-64=12.9"];
    let (mut world, Some(prefix)) = (World::new(), real::conda("driver-stub", &packages)) else {
        return;
    };
    world.sound_extension(&kernel("13.0").unwrap());
    for folder in ["cuda/lib64/stubs", "copied"] {
        world.copy(
            real::only(&prefix, "targets/*/lib/stubs/libcuda.so"),
            &format!("{folder}/libcuda.so.1"),
        );
        world.0.set("LD_LIBRARY_PATH", folder);
        assert_eq!(world.faults("ext.so"), ["error[stub-driver]"]);
    }
}

#[test]
fn a_compatibility_driver_is_a_fault_on_a_geforce_alone() {
    let mut world = World::new();
    world.sound_extension(&kernel("13.0").unwrap());
    world.stand_in_driver("cuda/compat");
    world.0.set("LD_LIBRARY_PATH", "cuda/compat");
    assert_eq!(
        world.faults("ext.so --gpu rtx4090 --driver 535"),
        ["warning[compat-driver]"]
    );
    assert_eq!(world.faults("ext.so --gpu A100 --driver 535"), NONE);
}

#[test]
fn a_program_that_opens_the_driver_itself_gets_a_note() {
    let world = World::new();
    world.build(
        "app",
        "#include <dlfcn.h>\nint main() { dlopen(\"libcuda.so.1\", RTLD_NOW); }",
        "-ldl",
    );
    world
        .check("app")
        .succeeded()
        .says("note[not-judged]: app opens CUDA's driver");
}

#[test]
fn a_plug_in_in_a_folder_may_lack_any_library_but_cudas() {
    let world = World::new();
    world.library("gone/libmpi.so.40", "", "");
    world.library("plug-ins/mpi.so", "", "gone/libmpi.so.40");
    world
        .check("plug-ins")
        .succeeded()
        .says("note[library-not-found]");
    assert_eq!(
        world.faults("plug-ins/mpi.so"),
        ["error[library-not-found]"]
    );
    world.library("plug-ins/gpu.so", "", &world.runtime("gone", "11.8"));
    assert_eq!(world.faults("plug-ins"), ["error[library-not-found]"]);
}

#[test]
fn checking_runs_nothing_that_it_checks() {
    let world = World::new();
    let source = format!(
        "#include <stdio.h>\nFILE *mark = fopen({:?}, \"w\");",
        world.path("ran")
    );
    world.library("libhost.so", &source, "");
    world.library("ext.so", &source, "");
    assert_eq!(world.faults("ext.so --host libhost.so"), NONE);
    assert!(!world.path("ran").exists());
    world.really_open("libhost.so", "ext.so");
    assert!(world.path("ran").exists());
}
