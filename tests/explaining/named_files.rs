//! `explain` checks the binary that an error names.

use std::fs;
use std::path::Path;

use cudalock_test_support::{Outcome, Sandbox, stand_in};

use super::{explain, explain_input, page};

fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.unset("__CUDALOCK_TEST_ROOT");
    sandbox
}

/// Builds `source` into `output`, which then needs a `libgone.so` that does not exist.
fn build_with_missing_library(sandbox: &Sandbox, source: &str, output: &Path, flags: &[&str]) {
    fs::create_dir_all(output.parent().unwrap()).unwrap();
    let gone = sandbox.package.join("libgone.so");
    stand_in::gcc("", &gone, &["-shared", "-Wl,-soname,libgone.so"]);
    let needs = ["-Wl,--no-as-needed", gone.to_str().unwrap()];
    stand_in::gcc(source, output, &[flags, &needs].concat());
    fs::remove_file(gone).unwrap();
}

#[test]
fn the_program_in_the_loaders_own_message_is_checked() {
    let sandbox = sandbox();
    let program = sandbox.package.join("my tools/app");
    build_with_missing_library(&sandbox, "int main(void) { return 0; }", &program, &[]);
    let message = Outcome::of(&mut sandbox.command(&program)).stderr;
    let outcome = explain_input(&sandbox, &message);
    assert_eq!(page(&outcome), "library-not-found");
    outcome
        .says("error[library-not-found]")
        .says("my tools/app'");

    let (start, end) = message.split_at(message.find("tools").unwrap() + 2);
    explain_input(&sandbox, format!("{start}\n{end}")).says("error[library-not-found]");

    // With text that is not known, the file decides.
    let outcome = explain(&sandbox, &[&format!("cannot start {}.", program.display())]);
    assert_eq!(page(&outcome), "library-not-found");
}

#[test]
fn an_extension_is_checked_in_the_python_that_it_is_installed_in() {
    let sandbox = sandbox();
    sandbox
        .write("venv/pyvenv.cfg", "version = 3.12.1\n")
        .write("venv/bin/activate", "");
    let python = sandbox.package.join("venv/bin/python");
    stand_in::gcc("int main(void) { return 0; }", &python, &[]);
    let module = sandbox
        .package
        .join("venv/lib/python3.12/site-packages/ops/_C.so");
    build_with_missing_library(&sandbox, "", &module, &["-shared"]);
    let text = format!(
        "ImportError: {}: undefined symbol: launch",
        module.display()
    );
    explain_input(&sandbox, text)
        .succeeded()
        .says(format!("--host {}", python.display()))
        .says("libgone.so");

    let script = module.with_file_name("__init__.py");
    fs::write(&script, "").unwrap();
    explain_input(
        &sandbox,
        format!("  File \"{}\", line 1\nKeyError: 3", script.display()),
    )
    .exited(2)
    .says(format!("cudalock check {}", python.display()));
}

#[test]
fn a_sound_file_is_reported_as_such_and_tools_are_not_checked() {
    let sandbox = sandbox();
    for name in ["app", "x86_64-linux-gnu-ld"] {
        stand_in::gcc(
            "int main(void) { return 0; }",
            &sandbox.package.join(name),
            &[],
        );
    }
    explain(&sandbox, &["./app: undefined symbol: launch"])
        .succeeded()
        .says("finds no fault");
    explain(&sandbox, &["./app is slow"])
        .exited(2)
        .says("finds no error");
    for text in [
        "./x86_64-linux-gnu-ld: cannot find -lcudart",
        "./absent.so: undefined symbol: launch",
    ] {
        explain(&sandbox, &[text])
            .succeeded()
            .never_says("On this machine");
    }
}

#[test]
fn a_module_outside_any_environment_is_checked_in_the_active_one() {
    let mut sandbox = sandbox();
    let (prefix, module) = (
        sandbox.package.join("venv"),
        sandbox.package.join("ops/_C.so"),
    );
    sandbox.write("venv/bin/activate", "");
    stand_in::gcc(
        "int main(void) { return 0; }",
        &prefix.join("bin/python"),
        &[],
    );
    build_with_missing_library(&sandbox, "", &module, &["-shared"]);
    sandbox.set("VIRTUAL_ENV", prefix);
    let text = format!(
        "ImportError: {}: undefined symbol: launch",
        module.display()
    );
    explain(&sandbox, &[&text])
        .says("--host")
        .says("venv/bin/python");
}
