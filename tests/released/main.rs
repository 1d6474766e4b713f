//! Tests of what release 0.1.0 promised: its Rust API, command line, environment variables, JSON
//! and stored formats. A later release may add to these, but a change that fails here breaks
//! somebody's project.

mod api;
mod command;
mod formats;
mod json;
mod running;
mod signatures;
mod stored;
mod variables;

use std::path::PathBuf;

use cudalock_test_support::{Outcome, Sandbox, stand_in, write};
use serde_json::Value;

/// Runs `cargo cudalock` with `words`, which are split at spaces.
fn cudalock(sandbox: &Sandbox, words: &str) -> Outcome {
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_cargo-cudalock"));
    Outcome::of(command.args(words.split_whitespace()))
}

fn document(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.text()))
}

/// Asserts that `actual` contains everything in `expected`. JSON objects in `actual` may have
/// additional fields.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value) {
    fn includes(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(actual), Value::Object(expected)) => expected
                .iter()
                .all(|(key, value)| actual.get(key).is_some_and(|found| includes(found, value))),
            (Value::Array(actual), Value::Array(expected)) => {
                let mut pairs = actual.iter().zip(expected);
                actual.len() == expected.len() && pairs.all(|(found, item)| includes(found, item))
            }
            (Value::String(_), Value::String(pattern)) if pattern == ANY_TEXT => true,
            _ => actual == expected,
        }
    }
    assert!(
        includes(actual, expected),
        "expected {expected:#}\nin {actual:#}"
    );
}

/// Matches any string in [`assert_includes`]. Use it where the wording is not promised.
const ANY_TEXT: &str = "<any text>";

/// Creates a sandbox with a stand-in toolkit of release 13.0, whose package holds `kernels.a`,
/// compiled for 8.0.
fn with_archive() -> Sandbox {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    sandbox.compile(&[]).succeeded();
    sandbox.write("kernels.a", sandbox.archive());
    sandbox
}

/// Builds a shared library in the package. It is linked without the C library, because the
/// sandbox's system root has none.
fn library(sandbox: &Sandbox, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let path = sandbox.package.join(name);
    let soname = format!("-Wl,--no-as-needed,-soname,{name}");
    stand_in::gcc(
        source,
        &path,
        &[&["-shared", "-nostdlib", &soname], flags].concat(),
    );
    path
}

/// Builds `host.so`, which loads a runtime of `release` from the directory `runtime`. Returns the
/// path of that runtime.
fn host(sandbox: &Sandbox, release: &str) -> PathBuf {
    let folder = sandbox.package.join("runtime");
    let runtime = stand_in::shared_runtime(&folder, release, &stand_in::EXPORTS);
    let run_path = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/runtime";
    library(
        sandbox,
        "host.so",
        "",
        &[runtime.to_str().unwrap(), run_path],
    );
    runtime
}

/// Puts a fake `uv` on `PATH` that installs a stand-in toolkit of `release`.
fn installer(sandbox: &Sandbox, release: &str) {
    let toolkit = sandbox.toolkit("served", release);
    // A new toolkit is verified by compiling a kernel. The stand-in nvcc compiles only plain C++,
    // so that kernel is replaced.
    let replace_source = "echo 'int proof;' >$output.cu; source=$output.cu";
    write(&toolkit.root.join("before.sh"), replace_source);
    let body = format!(
        "while [ \"$1\" != --target ]; do shift; done\n\
         mkdir -p \"$2/nvidia\"\ncp -a '{}' \"$2/nvidia/cu13\"",
        toolkit.root.display()
    );
    sandbox.program("uv", &body);
}

/// Lets `check` run Cargo in the sandbox.
fn allow_cargo(sandbox: &mut Sandbox) {
    let target = sandbox.root.join("target");
    sandbox
        .set("CARGO", env!("CARGO"))
        .set("CARGO_TARGET_DIR", target)
        .set("CARGO_NET_OFFLINE", "true");
}
