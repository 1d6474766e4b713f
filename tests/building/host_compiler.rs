//! Which C++ compiler nvcc is given.

use std::path::PathBuf;

use cudalock_test_support::stand_in::Toolkit;
use cudalock_test_support::{Sandbox, on_path};

/// Puts this machine's g++ on `PATH` under `name`, claiming another version.
fn gcc(sandbox: &Sandbox, name: &str, version: u32) -> PathBuf {
    let real = on_path("g++").unwrap();
    sandbox.program(
        name,
        &format!(
            "exec '{}' -U__GNUC__ -D__GNUC__={version} \"$@\"",
            real.display()
        ),
    )
}

/// The default g++ is 15, and the toolkit takes 7 at most.
fn too_new() -> (Sandbox, Toolkit) {
    let (sandbox, toolkit) = Sandbox::with_stand_in("12.9");
    toolkit.set_newest_gcc(7);
    gcc(&sandbox, "g++", 15);
    (sandbox, toolkit)
}

#[test]
fn the_newest_supported_one_replaces_a_default_that_is_too_new() {
    let (sandbox, toolkit) = too_new();
    gcc(&sandbox, "g++-8", 8);
    gcc(&sandbox, "g++-6", 6);
    let seven = gcc(&sandbox, "g++-7", 7);
    sandbox
        .compile(&[])
        .succeeded()
        .says(format!("using gcc 7 ({})", seven.display()))
        .says("gcc 15")
        .says("takes gcc 7 at most");
    assert!(toolkit.compiles()[0].contains(&format!("-ccbin={} ", seven.display())));
}

#[test]
fn with_none_supported_the_one_to_install_is_named() {
    let (mut sandbox, toolkit) = too_new();
    sandbox
        .compile(&[])
        .failed_with("unsupported-host-compiler")
        .says("apt install g++-7");
    assert_eq!(toolkit.compiles().len(), 0);

    sandbox
        .set("CUDALOCK_ALLOW", "unsupported-host-compiler")
        .compile(&[])
        .succeeded();
    assert!(toolkit.compiles()[0].contains("-allow-unsupported-compiler"));
}

#[test]
fn the_one_in_nvccs_flags_is_judged_and_used() {
    let (mut sandbox, toolkit) = too_new();
    let (conda, newer) = (
        gcc(&sandbox, "conda-c++", 7),
        gcc(&sandbox, "conda-new-c++", 9),
    );
    sandbox
        .set("NVCC_PREPEND_FLAGS", format!(" -ccbin={}", conda.display()))
        .compile(&[])
        .succeeded()
        .never_says("cargo:warning");
    let compile = toolkit.compiles().remove(0);
    assert_eq!(compile.matches("-ccbin").count(), 1);
    assert!(compile.contains(&format!("-ccbin={} ", conda.display())));

    sandbox.set("NVCC_PREPEND_FLAGS", format!("-ccbin {}", newer.display()));
    sandbox
        .compile(&[])
        .failed_with("unsupported-host-compiler")
        .says("gcc 9")
        .says("NVCC_PREPEND_FLAGS");
}

#[test]
fn one_named_for_cuda_is_never_replaced_but_cxx_is() {
    let (mut sandbox, _) = too_new();
    let seven = gcc(&sandbox, "g++-7", 7);
    let outcome = sandbox.set("CXX", "ccache g++").script(&["resolve"]);
    assert_eq!(
        outcome.says("CXX=ccache g++").value("host_compiler="),
        seven.to_str().unwrap()
    );
    for name in ["CUDAHOSTCXX", "NVCC_CCBIN", "CUDALOCK_CCBIN"] {
        let outcome = sandbox.set(name, "g++").script(&["resolve"]);
        outcome
            .failed_with("unsupported-host-compiler")
            .says(format!("`{name}=g++`"))
            .says(format!("export CUDALOCK_CCBIN={}", seven.display()));
    }
    sandbox
        .unset("CUDALOCK_CCBIN")
        .script(&["flag=-ccbin=g++", "resolve"])
        .says(r#"`.flag("-ccbin").flag("g++")`"#);
}
