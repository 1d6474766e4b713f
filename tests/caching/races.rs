//! Files that change while the compilers run, and builds that run at once.

use std::process::Stdio;

use super::*;

/// Runs `commands` once, when `a.cu` has been compiled, and then builds both ways again.
#[track_caller]
fn survives(sandbox: &mut Sandbox, toolkit: &Toolkit, commands: &str, undo: &str) {
    sandbox.set("NUM_JOBS", "1");
    let mv = cudalock_test_support::on_path("mv").unwrap();
    let with_mv = |commands: &str| commands.replace("mv ", &format!("{} ", mv.display()));
    let once = format!("if [ $source = a.cu ] && mkdir ../done 2>/dev/null; then {commands}; fi");
    hook(toolkit, "after", &with_mv(&once));
    build(sandbox, &[]);
    assert_holds(sandbox, &["a=two"]);
    toolkit.compiles();
    build(sandbox, &[]);
    assert_holds(sandbox, &["a=two"]);
    assert_eq!(compiled(toolkit), "");

    Outcome::of(sandbox.command("sh").args(["-c", &with_mv(undo)])).succeeded();
    build(sandbox, &[]);
    assert_holds(sandbox, &["a=one", "b=one"]);
}

#[test]
fn a_source_edited_during_its_compile() {
    let (mut sandbox, toolkit) = project();
    sandbox.write("new", source("a", &header("two")));
    survives(
        &mut sandbox,
        &toolkit,
        "cp a.cu old; cp new a.cu",
        "cp old a.cu",
    );
}

#[test]
fn a_header_edited_during_the_compile() {
    let (mut sandbox, toolkit) = project();
    let (edit, undo) = ("sed -i s/one/two/ include/*", "sed -i s/two/one/ include/*");
    survives(&mut sandbox, &toolkit, edit, undo);
}

#[test]
fn a_shadow_that_appears_during_the_compile() {
    let (mut sandbox, toolkit) = project();
    sandbox.write("new", header("two"));
    survives(&mut sandbox, &toolkit, "mv new value.h", "rm value.h");
}

#[test]
fn a_folder_swapped_during_the_compile() {
    let (mut sandbox, toolkit) = project();
    sandbox.write("new/value.h", header("two"));
    let (swap, undo) = (
        "mv include old; mv new include",
        "mv include new; mv old include",
    );
    survives(&mut sandbox, &toolkit, swap, undo);
}

#[test]
fn a_shadow_that_goes_with_its_folder_during_the_compile() {
    let (sandbox, toolkit) = project();
    sandbox.write("first/value.h", header("gone"));
    hook(&toolkit, "after", "rm -rf first");
    build(&sandbox, &["include=first"]);
    assert_holds(&sandbox, &["a=one", "b=one"]);
}

#[test]
fn a_header_that_changes_or_appears_while_another_unit_compiles() {
    let (sandbox, toolkit) = project();
    build(&sandbox, &[]);
    for (value, path) in [("two", "include/value.h"), ("six", "value.h")] {
        // a.cu is found in the cache before b.cu's compile starts.
        sandbox.write("new", header(value)).write(
            "b.cu",
            source("b", &format!("#include \"value.h\" // {value}")),
        );
        hook(
            &toolkit,
            "before",
            &format!("[ ! -e new ] || (cp new {path}; rm new)"),
        );
        build(&sandbox, &[]).says("compiling a.cu: a file changed while others compiled");
        assert_holds(&sandbox, &[&format!("a={value}"), &format!("b={value}")]);
    }
}

#[test]
fn a_header_that_never_holds_still_fails_the_build() {
    let (sandbox, toolkit) = project();
    hook(&toolkit, "after", "echo >>include/value.h");
    sandbox
        .script(&PROJECT)
        .failed_with("compile-failed")
        .says("or its headers changed during each of 3 compiles");
    assert!(entries(&sandbox).is_empty());
}

#[test]
fn two_builds_fill_one_cache_at_the_same_moment() {
    let (mut sandbox, toolkit) = project();
    sandbox.set("CUDALOCK_CACHE", sandbox.root.join("cache"));
    // Each compile ends only when the other build's compile of that source is ending too.
    let meet = format!(
        "touch ../$source.$SIDE; {}; {}",
        shell_wait("../$source.left"),
        shell_wait("../$source.right")
    );
    hook(&toolkit, "after", &meet);
    let start = |side| {
        use_out_dir(&mut sandbox, side);
        let mut command = sandbox.script_command(&PROJECT);
        let child = command
            .env("SIDE", side)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        (side, child.spawn().unwrap())
    };
    for (side, child) in ["left", "right"].map(start) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success());
        assert_eq!(find(&output.stdout, b"cache-unusable"), None);
        use_out_dir(&mut sandbox, side);
        assert_holds(&sandbox, &["a=one", "b=one"]);
    }
    assert_eq!(compiled(&toolkit), "a.cu a.cu b.cu b.cu");
    use_out_dir(&mut sandbox, "third");
    build(&sandbox, &[]).never_says("compiling");
    assert_holds(&sandbox, &["a=one", "b=one"]);
}

#[test]
fn builds_that_evict_each_others_entries_stay_right() {
    let (mut sandbox, _toolkit) = project();
    sandbox
        .set("CUDALOCK_CACHE_SIZE", "6K")
        .write("include/value.h", "");
    std::thread::scope(|scope| {
        for side in ["left", "right"] {
            let sandbox = &sandbox;
            scope.spawn(move || {
                let out_dir = sandbox.root.join("target").join(side).join("build/p-1/out");
                fs::create_dir_all(&out_dir).unwrap();
                for value in ["one", "two", "one", "six", "two", "one"] {
                    let define = format!("flag=-DVALUE=\"{value}\"");
                    let mut command = sandbox.script_command(&[&[&*define], &PROJECT[..]].concat());
                    Outcome::of(command.env("OUT_DIR", &out_dir)).succeeded();
                    let archive = fs::read(out_dir.join("libkernels.a")).unwrap();
                    assert!(find(&archive, format!("a={value}").as_bytes()).is_some());
                }
            });
        }
    });
}
