//! The CUDA home: what it holds, and how it is kept whole.

use std::fs;
use std::path::Path;

use cudalock_core::system::files;
use cudalock_test_support::{Outcome, Sandbox, write};

use crate::{activate_torch, command, cudalock, home, real_path, run};

#[test]
fn it_has_the_toolkits_headers_and_the_hosts_libraries() {
    let (mut sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    let site = activate_torch(&mut sandbox, Some("13.2"));
    for file in [
        "cu13/include/cuda_runtime.h",
        "cu13/include/cublas_v2.h",
        "cu13/lib/libcublas.so.13",
        "cudnn/lib/libcudnn.so.9",
        // These wheels are of CUDA 12.
        "curand/include/curand.h",
        "curand/lib/libcurand.so.10",
    ] {
        write(&site.join("nvidia").join(file), "");
    }
    write(&toolkit.root.join("lib64/libcublas.so"), "");
    let before = files::glob(&site, "**/*");

    let home = home(&sandbox);
    for (file, source) in [
        ("include/cuda_runtime.h", &toolkit.root),
        ("lib64/libcudart_static.a", &toolkit.root),
        ("include/cublas_v2.h", &site),
        ("lib64/libcublas.so", &site),
        ("lib/libcudnn.so", &site),
    ] {
        assert!(real_path(home.join(file)).starts_with(source), "{file}");
    }
    assert!(files::glob(&home, "*/*curand*").is_empty());
    assert!(
        fs::read_to_string(home.join("home"))
            .unwrap()
            .starts_with("format=1\n")
    );
    assert_eq!(files::glob(&site, "**/*"), before);
    // The host has it, so nothing needs fetching.
    cudalock(&sandbox, &["env", "--with=cublas", "--offline"]).succeeded();
}

#[test]
fn of_a_conda_environment_it_takes_only_what_is_cudas() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("12.9");
    for file in [
        "conda-meta/history",
        "bin/python",
        "include/zlib.h",
        "include/cudnn.h",
        "lib/libstdc++.so",
        "lib/libcurl.so",
        "lib/libcuda.so.1",
        "lib/libcurand_static.a",
    ] {
        write(&toolkit.root.join(file), "");
    }
    let home = home(&sandbox);
    for file in [
        "bin/python",
        "include/zlib.h",
        "lib/libstdc++.so",
        "lib/libcurl.so",
        "lib/libcuda.so.1",
    ] {
        assert!(!home.join(file).exists(), "{file}");
    }
    assert!(home.join("include/cudnn.h").exists() && home.join("lib/libcurand_static.a").exists());
}

#[test]
fn it_is_made_again_under_the_same_path_when_a_part_changes() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    let path = home(&sandbox);
    let version = real_path(&path);
    assert_eq!(real_path(home(&sandbox)), version);

    for part in ["lib64/libcudart.so", "bin/nvcc", "home"] {
        fs::remove_file(path.join(part)).unwrap();
        assert!(home(&sandbox) == path && path.join(part).exists(), "{part}");
    }
    write(&toolkit.root.join("include/curand.h"), "");
    assert!(home(&sandbox) == path && path.join("include/curand.h").exists());
    fs::remove_file(toolkit.root.join("include/curand.h")).unwrap();
    assert!(home(&sandbox) == path && !path.join("include/curand.h").is_symlink());

    // Of the versions that were replaced, and of those that were interrupted, one at most is kept.
    let versions = version.parent().unwrap();
    write(&versions.join("version-interrupted/bin/nvcc"), "");
    fs::remove_dir_all(real_path(&path)).unwrap();
    assert!(home(&sandbox).join("bin/nvcc").exists());
    assert_eq!(files::glob(versions, "version-*").len(), 1);
}

#[test]
fn runs_at_the_same_time_share_one_home() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    let script = "nvcc --version && test -f $CUDA_HOME/include/cuda_runtime.h";
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                run(&sandbox, script).succeeded();
            });
        }
    });
    let versions = real_path(home(&sandbox)).with_file_name("");
    assert_eq!(files::glob(&versions, "version-*").len(), 1);
}

#[test]
fn its_nvcc_adds_the_host_compiler_and_targets_that_a_command_leaves_out() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    write(&toolkit.root.join("before.sh"), "exit 0");
    let ccbin = format!("-ccbin {}", sandbox.root.join("tools/g++").display());
    let expected = [
        format!("{ccbin} -gencode=arch=compute_80,code=sm_80 -c k.cu"),
        "--gpu-architecture=sm_90 -ccbin=cc k.cu".to_owned(),
        format!("{ccbin} -ptx k.cu"),
        format!("{ccbin} -dlto -dc k.cu"),
        "-optf options k.cu".to_owned(),
    ];
    let script = "nvcc -c k.cu; nvcc --gpu-architecture=sm_90 -ccbin=cc k.cu; nvcc -ptx k.cu
                  nvcc -dlto -dc k.cu; echo -ccbin cc -arch=sm_90 >options; nvcc -optf options k.cu";
    // A build script's home has no command behind it.
    for start in ["", "unset __CUDALOCK_PROXY;"] {
        run(&sandbox, &format!("{start}{script}")).succeeded();
        assert_eq!(toolkit.compiles(), expected);
    }
}

#[test]
fn odd_paths_stay_text_in_the_shell_lines_and_in_the_wrapper() {
    let mut sandbox = Sandbox::new();
    let toolkit = sandbox.toolkit("it's a * toolkit", "13.0");
    let odd = sandbox.root.join("a \"b\" 'c' $(touch hit) `touch hit` d");
    sandbox
        .set("CUDA_HOME", &toolkit.root)
        .set("CUDALOCK_HOME", &odd);
    let lines = Outcome::of(&mut command(&sandbox, &["env"]));
    sandbox.write("lines.sh", &lines.succeeded().stdout);

    let script = ". ./lines.sh && nvcc --version && cc --version && echo \"home=$CUDA_HOME\"";
    let outcome = Outcome::of(sandbox.command("sh").args(["-c", script]));
    outcome.succeeded().says("release 13.0");
    assert!(Path::new(outcome.value("home=")).starts_with(odd));
    assert!(!sandbox.package.join("hit").exists());
}
