//! What keeps `run` from starting the command. Each gives its cause, and leaves nothing half made.

use cudalock_core::system::files;
use cudalock_test_support::{Outcome, Sandbox, write};

use crate::{activate_torch, cudalock, home, run};

#[track_caller]
fn refused(sandbox: &Sandbox, options: &[&str]) -> Outcome {
    let outcome = cudalock(
        sandbox,
        &[&["run"], options, &["--", "touch", "ran"]].concat(),
    );
    assert_eq!(outcome.exited(2).stdout, "");
    assert!(!sandbox.package.join("ran").exists());
    let homes = sandbox.root.join("home/.cache/cudalock/homes");
    assert!(files::glob(&homes, "*").is_empty());
    assert!(files::glob(&homes.join(".versions"), "*/version-*").is_empty());
    outcome
}

#[test]
fn mistyped_options_are_named() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    refused(&sandbox, &["--with=cublass"]).says("did you mean `cublas`?");
    refused(&sandbox, &["--release=new"]).says("`--release=new`");
    refused(&sandbox, &["--host=missing"]).says("missing cannot be a host");
    refused(&sandbox, &["--host="]).says("the path is empty");
}

#[test]
fn a_host_with_no_cuda_is_an_error_only_if_it_was_named() {
    let (mut sandbox, _) = Sandbox::with_stand_in("13.0");
    activate_torch(&mut sandbox, None);
    refused(&sandbox, &["--host=../venv"]).says("error[host-without-cuda]");
    let outcome = run(&sandbox, "echo host=$CUDALOCK_HOST");
    outcome.succeeded().says("warning[host-without-cuda]");
    assert_eq!(outcome.value("host="), "");
}

#[test]
fn it_fetches_unless_it_is_told_to_stay_offline() {
    let mut sandbox = Sandbox::new();
    sandbox.program("uv", "touch fetching; echo 'no route to host' >&2; exit 1");
    let has_tried = |sandbox: &Sandbox| sandbox.package.join("fetching").exists();
    refused(&sandbox, &["--offline"])
        .says("error[toolkit-not-found]")
        .says("`--offline`");
    refused(sandbox.set("CUDALOCK_INSTALL", "off"), &[]);
    assert!(!has_tried(&sandbox));

    refused(sandbox.unset("CUDALOCK_INSTALL"), &["--release=13.2"])
        .says("fetching CUDA 13.2")
        .says("no route to host")
        .says("error[install-failed]");
    assert!(has_tried(&sandbox));
}

#[test]
fn a_missing_library_is_fetched_unless_it_is_told_to_stay_offline() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    sandbox.program("uv", "echo 'no route to host' >&2; exit 1");
    refused(&sandbox, &["--with=curand", "--offline"])
        .says("found no curand for CUDA 13.0")
        .never_says("no route");
    refused(&sandbox, &["--with=curand"]).says("could not fetch curand");
}

#[test]
fn a_home_that_cannot_be_written_leaves_no_part_behind() {
    let (mut sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    // Under this limit a file can be made but not written to, as on a full disk.
    let script = "trap '' XFSZ; ulimit -f 0; exec \"$0\" run -- touch ran";
    let mut limited = sandbox.command("sh");
    limited.args(["-c", script, env!("CARGO_BIN_EXE_cargo-cudalock")]);
    Outcome::of(&mut limited)
        .exited(2)
        .says("cannot make the CUDA home");

    write(
        &toolkit.root.join("include/cuda.h"),
        "CUresult CUDAAPI cuInit();",
    );
    refused(sandbox.set("CUDALOCK_HOME", "a:b"), &[]).says("a search path cannot hold");
    assert!(
        home(sandbox.unset("CUDALOCK_HOME"))
            .join("lib64/stubs/libcuda.so")
            .exists()
    );
    let versions = sandbox.root.join("home/.cache/cudalock/homes/.versions");
    assert_eq!(files::glob(&versions, "*/version-*").len(), 1);
}
