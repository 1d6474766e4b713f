//! The archive of a library's objects.

use super::*;

#[test]
fn the_archive_holds_no_dates_and_no_members_of_an_earlier_build() {
    let (sandbox, _toolkit) = project();
    build(&sandbox, &[]);
    let clean = sandbox.archive();
    let mut list = sandbox.command("ar");
    list.env("TZ", "UTC").arg("tv");
    let members = Outcome::of(list.arg(sandbox.out_dir.join("libkernels.a")));
    let members = Vec::from_iter(members.succeeded().stdout.lines());
    assert_eq!(members.len(), 2);
    for member in members {
        assert!(
            member.contains(" 0/0 ") && member.contains(" 1970 "),
            "{member}"
        );
    }

    sandbox.write("c.cu", source("c", "#define VALUE \"one\""));
    build(&sandbox, &["file=c.cu"]);
    assert!(sandbox.archive() != clean);
    build(&sandbox, &[]);
    assert!(sandbox.archive() == clean);
}

#[test]
fn an_object_for_link_time_optimisation_is_indexed_by_the_archiver() {
    let (sandbox, toolkit) = project();
    hook(&toolkit, "before", "host+=(-flto)");
    sandbox.write(
        "main.c",
        "const char *a(void); int main(void) { return *a() != 'a'; }",
    );
    build(&sandbox, &[]);
    let mut link = sandbox.command("gcc");
    Outcome::of(link.arg("main.c").arg(sandbox.out_dir.join("libkernels.a"))).succeeded();

    let fails = sandbox.program("broken-ar", "exit 1");
    Outcome::of(sandbox.script_command(&PROJECT).env("AR", fails))
        .failed_with("io-error")
        .says("cannot make the archive");
}

#[test]
fn a_damaged_archive_is_replaced() {
    let (sandbox, _toolkit) = project();
    build(&sandbox, &[]);
    let clean = sandbox.archive();
    write(&sandbox.out_dir.join("libkernels.a"), vec![0; clean.len()]);
    build(&sandbox, &[]);
    assert!(sandbox.archive() == clean);
}
