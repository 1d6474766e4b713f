//! Which nvcc is chosen, and what is said about the others.

use std::fs;
use std::os::unix::fs::symlink;

use cudalock_test_support::stand_in::{self, EXPORTS};
use cudalock_test_support::{Sandbox, write_program};

#[test]
fn with_no_toolkit_every_place_and_the_install_command_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", "");
    sandbox
        .compile(&[])
        .failed_with("toolkit-not-found")
        .says("`PATH`")
        .says("CUDA_HOME")
        .says("/usr/local/cuda")
        .says("`cargo cudalock install 13.");
}

#[test]
fn a_build_never_fetches_unless_asked() {
    let sandbox = Sandbox::new();
    for installer in ["uv", "pip", "micromamba"] {
        sandbox.program(installer, "touch ran");
    }
    sandbox
        .script(&["resolve"])
        .failed_with("toolkit-not-found");
    assert!(!sandbox.package.join("ran").exists());
}

#[test]
fn cuda_home_beats_path_and_both_are_named() {
    let (mut sandbox, on_path) = Sandbox::with_stand_in("13.0");
    let home = sandbox.toolkit("home-12.9", "12.9");
    let outcome = sandbox.set("CUDA_HOME", &home.root).compile(&[]);
    outcome
        .succeeded()
        .says("cargo:warning=warning[shadowed-nvcc]: building with CUDA 12.9 from `CUDA_HOME`");
    outcome
        .says(format!(
            "`PATH` gives CUDA 13.0 ({})",
            on_path.nvcc.display()
        ))
        .says(&home.nvcc);
    assert_eq!((home.compiles().len(), on_path.compiles().len()), (1, 0));

    sandbox
        .set("CUDALOCK_NVCC", &home.nvcc)
        .compile(&[])
        .succeeded()
        .never_says("cargo:warning");
}

#[test]
fn two_toolkits_of_one_release_shadow_nothing() {
    let (mut sandbox, _) = Sandbox::with_stand_in("12.9");
    let home = sandbox.toolkit("other", "12.9");
    sandbox
        .set("CUDA_HOME", &home.root)
        .compile(&[])
        .succeeded()
        .never_says("cargo:warning");
}

#[test]
fn variables_count_in_their_order() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDALOCK_ARCHS", "80");
    for (minor, name) in [
        "CUDA_ROOT",
        "CUDA_PATH",
        "CUDA_HOME",
        "CUDACXX",
        "NVCC",
        "CUDALOCK_NVCC",
    ]
    .into_iter()
    .enumerate()
    {
        let release = format!("12.{minor}");
        let toolkit = sandbox.toolkit(name, &release);
        let outcome = sandbox
            .set(
                name,
                if minor < 3 {
                    toolkit.root
                } else {
                    toolkit.nvcc
                },
            )
            .script(&["resolve"]);
        assert_eq!(outcome.value("release="), release);
    }
    assert_eq!(
        sandbox
            .set("CUDALOCK_NVCC", "")
            .script(&["resolve"])
            .value("release="),
        "12.4"
    );
}

#[test]
fn a_fixed_runtime_picks_the_first_nvcc_that_fits_and_says_why() {
    let (mut sandbox, first) = Sandbox::with_stand_in("13.0");
    let later = sandbox.toolkit("later", "12.9");
    let runtime = stand_in::shared_runtime(&sandbox.root.join("runtime"), "12.9", &EXPORTS);
    let outcome = sandbox
        .add_to_path(&later.root.join("bin"))
        .set("CUDALOCK_CUDART", runtime)
        .compile(&[]);
    assert_eq!(outcome.value("release="), "12.9");
    outcome.says(format!(
        "{} (CUDA 13.0, found on `PATH`) does not fit the CUDA 12.9 runtime",
        first.nvcc.display()
    ));
}

#[test]
fn a_requirement_passes_over_toolkits_and_refuses_a_named_one() {
    let (mut sandbox, old) = Sandbox::with_stand_in("12.0");
    sandbox
        .compile(&["require=>=12.4"])
        .failed_with("toolkit-not-found")
        .says("CUDA 12.0")
        .says(r#"`.require(">=12.4")`"#);
    let new = sandbox.toolkit("system/usr/local/cuda-12.9", "12.9");
    assert_eq!(
        sandbox.compile(&["require=>=12.4"]).value("nvcc="),
        new.nvcc.to_str().unwrap()
    );
    sandbox
        .set("CUDALOCK_NVCC", old.nvcc)
        .compile(&["require=>=12.4"])
        .failed_with("toolkit-not-found")
        .says("does not meet");
}

#[test]
fn a_broken_guess_is_noted_and_skipped() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    let broken = sandbox.program("nvcc", "echo 'cannot open libfoo' >&2; exit 127");
    sandbox
        .compile(&[])
        .succeeded()
        .says(broken)
        .says("cannot open libfoo");
}

#[test]
fn a_link_or_a_wrapper_works() {
    let mut sandbox = Sandbox::new();
    let toolkit = sandbox.toolkit("cuda", "13.0");
    sandbox
        .set("CUDALOCK_ARCHS", "80")
        .write("k.cu", stand_in::SOURCE);
    let on_path = sandbox.root.join("bin/nvcc");
    symlink(&toolkit.nvcc, &on_path).unwrap();
    assert_eq!(
        sandbox.compile(&[]).value("nvcc="),
        toolkit.nvcc.to_str().unwrap()
    );

    fs::remove_file(&on_path).unwrap();
    write_program(
        &on_path,
        &format!("exec '{}' \"$@\"", toolkit.nvcc.display()),
    );
    assert_eq!(
        sandbox.compile(&[]).value("nvcc="),
        on_path.to_str().unwrap()
    );
    assert_eq!(toolkit.compiles().len(), 2);
}

#[test]
fn a_newer_cicc_is_a_mixed_toolkit_and_an_older_one_is_tried() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("13.2");
    toolkit.set_cicc("13.5");
    sandbox
        .compile(&[])
        .failed_with("mixed-toolkit")
        .says("cicc is from 13.5");
    assert_eq!(toolkit.compiles().len(), 0);

    toolkit.set_cicc("13.1");
    sandbox.compile(&[]).succeeded().never_says("cargo:warning");
    sandbox
        .write("k.cu", "wrong")
        .compile(&[])
        .failed_with("compile-failed")
        .says("cicc is from 13.1");
}

#[test]
fn another_majors_headers_on_the_include_path_are_refused() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    let other = sandbox.toolkit("other", "12.4").root.join("include");
    sandbox
        .compile(&[&format!("include={}", other.display())])
        .failed_with("mixed-toolkit")
        .says("headers of CUDA 12.4")
        .says(other);
}

#[test]
fn a_release_newer_than_any_table_builds() {
    let (mut sandbox, _) = Sandbox::with_stand_in("15.1");
    sandbox
        .unset("CUDALOCK_ARCHS")
        .program("nvidia-smi", "echo '15.0, 750.10.01, Future GPU'");
    let outcome = sandbox.compile(&[]);
    outcome.succeeded().never_says("warning[");
    assert_eq!(
        (outcome.value("release="), outcome.value("archs=")),
        ("15.1", "15.0+PTX")
    );
}

#[test]
fn a_glibc_clash_names_the_first_release_that_works() {
    for (function, first) in [("rsqrt", "13.2"), ("cospi", "13.0")] {
        let (sandbox, toolkit) = Sandbox::with_stand_in("12.9");
        let words = format!(
            "mathcalls.h(206): error: exception specification is incompatible with that of previous function \"{function}\""
        );
        fs::write(
            toolkit.root.join("before.sh"),
            format!("echo '{words}' >&2; exit 2"),
        )
        .unwrap();
        sandbox
            .compile(&[])
            .failed_with("compile-failed")
            .says(words)
            .says(format!("CUDA {first} is the first release that works"));
    }
}

#[test]
fn try_compile_returns_the_findings_and_prints_none() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDALOCK_NVCC", "off").write("k.cu", "");
    let outcome = sandbox.script(&["file=k.cu", "try_compile=kernels"]);
    assert_eq!(
        outcome.succeeded().never_says("error").value("returned="),
        "toolkit-not-found"
    );
    assert!(
        outcome
            .stdout
            .contains("cargo:rerun-if-env-changed=CUDALOCK_NVCC\n")
    );
}

#[test]
fn resolve_compiles_and_links_nothing() {
    let (sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    let outcome = sandbox.script(&["file=k.cu", "resolve"]);
    assert_eq!(outcome.never_says("rustc-link").value("archs="), "8.0");
    assert_eq!(toolkit.compiles().len(), 0);
}

#[test]
fn a_variable_may_hold_a_launcher_and_arguments() {
    let (mut sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    sandbox
        .set("CUDACXX", "ccache nvcc -DFROM_VARIABLE")
        .compile(&[])
        .succeeded();
    assert!(toolkit.compiles()[0].contains(" -DFROM_VARIABLE "));
    sandbox
        .set("CUDACXX", "nvcc -arch=sm_61")
        .compile(&[])
        .failed_with("unsupported-arch")
        .says("`CUDACXX=nvcc -arch=sm_61`");
}

#[test]
fn words_in_the_source_are_not_taken_for_the_cause() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    sandbox.write("k.cu", "int f() { report(\"out of memory\"); }");
    sandbox
        .compile(&[])
        .failed_with("compile-failed")
        .says("out of memory")
        .never_says("was killed");
}
