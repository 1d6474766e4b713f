//! Through real Cargo: the script runs again whenever the result would differ, and not otherwise.

use std::os::unix::fs::symlink;

use super::*;

const MAIN: &str = r#"
unsafe extern "C" { fn a() -> *const std::ffi::c_char; }
fn main() { println!("{}", unsafe { std::ffi::CStr::from_ptr(a()) }.to_str().unwrap()); }
"#;

/// A program that prints the `VALUE` of `path`, then the release and targets that it was built with.
fn program(sandbox: &Sandbox, calls: &str, path: &str, preamble: &str) {
    let script = format!("cudalock::Build::new(){calls}.file({path:?}).compile(\"kernels\");");
    let body = "extern \"C\" const char *a() { return VALUE \" \" MADE_BY; }";
    sandbox
        .write_crate(".", "program", "", &script)
        .write("src/main.rs", MAIN)
        .write(path, format!("{preamble}\n{body}\n"));
}

#[track_caller]
fn assert_fresh(sandbox: &Sandbox) {
    sandbox
        .cargo(&["build", "-v"])
        .succeeded()
        .says(format!("Fresh {}", sandbox.package_name("program")));
}

/// Asserts what the program prints, and that a second build has nothing to do.
#[track_caller]
fn assert_prints(sandbox: &Sandbox, words: &str) {
    let outcome = sandbox.cargo(&["run", "-q"]);
    assert!(
        outcome.succeeded().stdout.contains(words),
        "expected `{words}`: {}",
        outcome.text()
    );
    assert_fresh(sandbox);
}

/// Puts a header at `path` the way `mv` does, with an old date.
fn move_in(sandbox: &Sandbox, path: &Path, value: &str) {
    let draft = sandbox.root.join("draft");
    write(&draft, header(value));
    backdate(&draft);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::rename(draft, path).unwrap();
}

fn point(link: &Path, target: &Path) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    let _ = fs::remove_file(link);
    symlink(target, link).unwrap();
}

fn backdate_all(folder: &Path) {
    for path in files::glob(folder, "**/*")
        .iter()
        .chain([&folder.to_owned()])
    {
        backdate(path);
    }
}

#[test]
fn a_workspace_check_rebuilds_what_changed_under_an_old_date() {
    let (sandbox, _toolkit) = project();
    program(
        &sandbox,
        ".include(\"include\")",
        "cuda/a.cu",
        "#include <value.h>",
    );
    let check = || {
        let cargo = sandbox.cargo_command(&[]);
        let mut check = sandbox.command(env!("CARGO_BIN_EXE_cargo-cudalock"));
        check.envs(
            cargo
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        Outcome::of(check.arg("check").env("CARGO", env!("CARGO")))
    };
    assert_prints(&sandbox, "one");
    check().never_says("building again");

    // As by `cp -p`, and then by moving a whole folder into place.
    for (folder, value) in [("include", "two"), ("restored", "three")] {
        let folder = sandbox.package.join(folder);
        write(&folder.join("value.h"), header(value));
        backdate_all(&folder);
        if value == "three" {
            fs::remove_dir_all(folder.with_file_name("include")).unwrap();
            fs::rename(&folder, folder.with_file_name("include")).unwrap();
        }
        assert_fresh(&sandbox);
        check().says("building again, as Cargo did not see that");
        assert_prints(&sandbox, value);
        check().never_says("building again");
    }
}

#[test]
fn the_user_switches_toolkit_edits_a_header_or_changes_the_target_list() {
    let (mut sandbox, _toolkit) = project();
    let older = sandbox.toolkit("older", "12.9");
    program(
        &sandbox,
        ".include(\"include\")",
        "cuda/a.cu",
        "#include \"value.h\"",
    );
    assert_prints(&sandbox, "one release=13.0 sm_80\n");

    sandbox.write("include/value.h", header("two"));
    assert_prints(&sandbox, "two release=13.0 sm_80\n");
    sandbox.set("CUDALOCK_ARCHS", "8.6;9.0");
    assert_prints(&sandbox, "two release=13.0 sm_86 sm_90\n");
    sandbox.set("CUDA_HOME", &older.root);
    assert_prints(&sandbox, "two release=12.9 sm_86 sm_90\n");
    sandbox.unset("CUDA_HOME");
    assert_prints(&sandbox, "two release=13.0 sm_86 sm_90\n");

    // An nvcc appears in a folder that was on `PATH` all along.
    point(&sandbox.root.join("bin/nvcc"), &older.nvcc);
    assert_prints(&sandbox, "two release=12.9 sm_86 sm_90\n");

    sandbox.write("README.md", "").write("tests/notes.txt", "");
    assert_fresh(&sandbox);
}

#[test]
fn a_new_or_older_header_reruns() {
    let (sandbox, _toolkit) = project();
    let calls = r#".include("absent").include("first").include("include")"#;
    sandbox
        .write("include/x/value.h", header("one"))
        .write("first/other.h", "");
    program(&sandbox, calls, "cuda/a.cu", "#include \"x/value.h\"");
    assert_prints(&sandbox, "one ");
    for folder in ["include", "first", "absent", "cuda"] {
        move_in(
            &sandbox,
            &sandbox.package.join(folder).join("x/value.h"),
            folder,
        );
        assert_prints(&sandbox, &format!("{folder} "));
    }
    move_in(&sandbox, &sandbox.package.join("cuda_runtime.h"), "forced");
    sandbox.write("cuda/x/value.h", "");
    assert_prints(&sandbox, "forced ");
    fs::remove_file(sandbox.package.join("cuda_runtime.h")).unwrap();
    sandbox.cargo(&["build"]).exited(101).says("compile-failed");
}

#[test]
fn a_forced_header_that_appears_in_the_packages_root_reruns() {
    let (sandbox, _toolkit) = project();
    let calls = r#".include("include").flag("-include").flag("value.h")"#;
    program(&sandbox, calls, "cuda/a.cu", "");
    assert_prints(&sandbox, "one ");
    move_in(&sandbox, &sandbox.package.join("value.h"), "root");
    assert_prints(&sandbox, "root ");
}

#[test]
fn the_packages_root_is_watched_without_what_is_below_it() {
    let (sandbox, _toolkit) = project();
    sandbox
        .write("target/debug/product", "")
        .write("x/other.h", "");
    sandbox.write("include/x/inner.h", "#include <value.h>");
    let calls = r#".include(".").include("include")"#;
    program(&sandbox, calls, "a.cu", "#include <x/inner.h>");
    assert_prints(&sandbox, "one ");
    sandbox
        .write("target/debug/product", "newer")
        .write("target/debug/another", "");
    assert_fresh(&sandbox);

    for (path, value) in [("value.h", "new"), ("x/inner.h", "deep")] {
        move_in(&sandbox, &sandbox.package.join(path), value);
        assert_prints(&sandbox, &format!("{value} "));
    }
}

#[test]
fn content_with_an_older_date_is_missed_until_the_script_runs_again() {
    let (sandbox, _toolkit) = project();
    program(
        &sandbox,
        ".include(\"include\")",
        "cuda/a.cu",
        "#include <value.h>",
    );
    assert_prints(&sandbox, "one ");
    // As `cp -p` does: in place, so that the folder's date stays too.
    sandbox.write("include/value.h", header("two"));
    backdate(&sandbox.package.join("include/value.h"));
    assert_prints(&sandbox, "one ");

    // The manual's cure. The cache goes by content, so it is not misled.
    Outcome::of(sandbox.command("touch").arg("build.rs")).succeeded();
    assert_prints(&sandbox, "two ");
}

#[test]
fn a_link_to_a_toolkit_is_watched_however_large_that_is() {
    let mut sandbox = Sandbox::new();
    let [first, second] = ["12.9", "13.0"].map(|release| {
        let toolkit = sandbox.toolkit(release, release);
        point(&toolkit.root.join("compiles.log"), "/dev/null".as_ref());
        toolkit
    });
    for number in 0..6000 {
        write(&first.root.join(format!("nsight/{number}")), "");
    }
    for folder in ["bin", "nvvm", "include", "lib64"] {
        backdate_all(&second.root.join(folder));
    }
    let link = sandbox.root.join("cuda");
    sandbox.set("CUDALOCK_ARCHS", "8.0").set("CUDA_HOME", &link);
    program(&sandbox, "", "cuda/a.cu", &header("one"));
    for (toolkit, release) in [(first, "release=12.9"), (second, "release=13.0")] {
        point(&link, &toolkit.root);
        assert_prints(&sandbox, release);
    }
}

#[test]
fn a_link_to_headers_that_is_pointed_elsewhere_reruns() {
    let (sandbox, _toolkit) = project();
    program(
        &sandbox,
        ".include(\"vendor/include\")",
        "cuda/a.cu",
        "#include <value.h>",
    );
    for value in ["v1", "v3"] {
        move_in(
            &sandbox,
            &sandbox.root.join(value).join("include/value.h"),
            value,
        );
        backdate_all(&sandbox.root.join(value));
        point(&sandbox.package.join("vendor"), &sandbox.root.join(value));
        assert_prints(&sandbox, &format!("{value} "));
    }
}

#[test]
fn a_toolkit_that_is_repointed_or_replaced_in_place_reruns() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDALOCK_ARCHS", "8.0");
    let [first, second, third, fourth] = ["12.8", "12.9", "13.0", "13.1"].map(|release| {
        let toolkit = sandbox.toolkit(&format!("opt/{release}"), release);
        // The stand-in's own log would count as a change.
        point(&toolkit.root.join("compiles.log"), "/dev/null".as_ref());
        for folder in ["bin", "nvvm", "include", "lib64"] {
            backdate_all(&toolkit.root.join(folder));
        }
        backdate(&toolkit.root);
        toolkit
    });
    program(&sandbox, "", "cuda/a.cu", &header("one"));
    let (link, alternative) = (
        sandbox.root.join("system/usr/local/cuda"),
        sandbox.root.join("system/etc/alternatives/cuda"),
    );
    point(&alternative, &first.root);
    point(&link, &alternative);
    assert_prints(&sandbox, "release=12.8");
    point(&alternative, &second.root);
    assert_prints(&sandbox, "release=12.9");
    point(&link, &third.root);
    assert_prints(&sandbox, "release=13.0");

    // As a package manager does: file by file, each with its old date.
    for new in files::glob(&fourth.root, "**/*")
        .iter()
        .filter(|path| path.is_file())
    {
        let old = third.root.join(new.strip_prefix(&fourth.root).unwrap());
        fs::rename(new, old).unwrap();
    }
    assert_prints(&sandbox, "release=13.1");
}

#[test]
fn a_script_that_goes_on_after_a_failure_tries_again() {
    let (sandbox, toolkit) = project();
    let script =
        r#"let _ = cudalock::Build::new().include("include").file("a.cu").try_compile("k");"#;
    sandbox
        .write_crate(".", "program", "", script)
        .write("src/lib.rs", "");
    for text in ["#error broken".to_owned(), header("mended")] {
        sandbox.write("include/value.h", text);
        Outcome::of(
            sandbox
                .cargo_command(&["check"])
                .env("CUDALOCK_CACHE", "off"),
        )
        .succeeded();
        assert_eq!(compiled(&toolkit), "a.cu");
    }
}

#[test]
fn a_script_that_rewrites_a_watched_file_is_told_so_unless_it_settles() {
    let (sandbox, _toolkit) = project();
    let compile = r#"cudalock::Build::new().include("include").file("a.cu").compile("k");"#;
    let rewrite = r#"std::fs::write("include/made.h", "").unwrap();"#;
    // File dates advance in ticks of some milliseconds.
    let pause = "std::thread::sleep(std::time::Duration::from_millis(20));";
    let third_build = |script: String| {
        sandbox
            .write_crate(".", "program", "", &script)
            .write("src/lib.rs", "");
        sandbox.cargo(&["build"]).succeeded();
        sandbox.cargo(&["build"]).succeeded();
        sandbox.cargo(&["build"])
    };
    third_build(format!("{compile}{rewrite}"))
        .says("warning[always-reruns]")
        .says("include/made.h");

    fs::remove_file(sandbox.package.join("include/made.h")).unwrap();
    let once = format!(r#"if !std::path::Path::new("include/made.h").exists() {{ {rewrite} }}"#);
    third_build(format!("{pause}{once}{compile}")).never_says("always-reruns");
    assert_fresh(&sandbox);
}

#[test]
fn the_target_folder_can_be_copied_with_its_links_followed() {
    let (mut sandbox, _toolkit) = project();
    let assert_copies = |sandbox: &Sandbox| {
        let outcome = build(sandbox, &["include=absent"]);
        Outcome::of(sandbox.command("cp").args(["-rL", "../target", "../copy"])).succeeded();
        let mut watched = outcome.stdout.lines();
        let links = watched.find(|line| line.contains("watched")).unwrap();
        PathBuf::from(links.split_once('=').unwrap().1)
    };
    let first = assert_copies(&sandbox);
    assert!(first.starts_with(sandbox.root.join("home")));

    // The links of a target folder that was cleaned go when another needs its own.
    fs::remove_dir_all(sandbox.root.join("target")).unwrap();
    use_out_dir(&mut sandbox, "target/release");
    assert!(assert_copies(&sandbox).exists() && !first.exists());

    let temporary = sandbox.root.join("temporary");
    sandbox.set("HOME", "/dev/null").set("TMPDIR", &temporary);
    assert!(assert_copies(&sandbox).starts_with(temporary));
}
