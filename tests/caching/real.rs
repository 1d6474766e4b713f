//! What only a real nvcc can show: its list of headers, and the bytes that it writes.

use cudalock_test_support::real;

use super::*;

/// A kernel in an anonymous namespace, whose name has the module id in it.
pub const KERNEL: &str = r#"
#include "value.h"
namespace { __global__ void fill(char *out) { *out = VALUE[0]; } }
extern "C" const char *a(char *out) { fill<<<1, 1>>>(out); return "a=" VALUE; }
"#;

/// With no external symbol, nvcc takes the time and its process id for the module id.
const NOTHING_EXTERNAL: &str = r#"
namespace { __global__ void idle() {} struct Start { Start() { idle<<<1, 1>>>(); } } start; }
"#;

fn in_two_checkouts(nvcc: &Path, second_source: &str, calls: &[&str]) {
    let mut sandbox = Sandbox::with(nvcc, "");
    sandbox.set("CUDALOCK_CACHE", "off");
    let archives = [("here", "1"), ("some/where else", "4")].map(|(folder, jobs)| {
        sandbox.package = sandbox.root.join(folder);
        use_out_dir(&mut sandbox, &format!("{folder}/target/debug"));
        sandbox
            .set("NUM_JOBS", jobs)
            .write("include/value.h", header("one"))
            .write("a.cu", KERNEL)
            .write("b.cu", second_source);
        build(&sandbox, calls);
        sandbox.archive()
    });
    assert!(archives[0] == archives[1]);
}

#[test]
fn nvcc_13_writes_the_same_archive_in_any_folder_with_any_number_of_jobs() {
    in_two_checkouts(&real::nvcc_13(), NOTHING_EXTERNAL, &["rdc"]);
}

#[test]
fn nvcc_12_writes_the_same_archive_in_any_folder() {
    if let Some(nvcc) = real::nvcc("12.9") {
        in_two_checkouts(&nvcc, NOTHING_EXTERNAL, &[]);
    }
}

/// As `update-alternatives`, Spack and Nix switch between releases of a library.
#[test]
fn a_system_header_that_is_a_link_counts_by_where_it_points_now() {
    let mut sandbox = Sandbox::with(&real::nvcc_13(), KERNEL);
    let link = sandbox.root.join("a-system-folder/value.h");
    fs::create_dir(link.with_file_name("")).unwrap();
    sandbox.set("CPLUS_INCLUDE_PATH", link.with_file_name(""));
    for value in ["v1", "v3"] {
        let release = sandbox.root.join(value).join("value.h");
        write(&release, header(value));
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(release, &link).unwrap();
        sandbox.compile(&[]).succeeded();
        assert_holds(&sandbox, &[&format!("a={value}")]);
    }
}

#[test]
fn a_header_that_one_target_alone_reads_counts() {
    let source = format!("#if __CUDA_ARCH__ == 900\n#include \"hopper only.h\"\n#endif\n{KERNEL}");
    let mut sandbox = Sandbox::with(&real::nvcc_13(), &source);
    sandbox
        .set("CUDALOCK_ARCHS", "8.0;9.0")
        .write("include/value.h", header("one"))
        .write("include/hopper only.h", "");
    let build = |sandbox: &Sandbox| sandbox.compile(&["include=include"]);
    build(&sandbox).succeeded();
    let with_two_jobs = sandbox.archive();
    build(&sandbox).succeeded().never_says("compiling");

    sandbox.write("include/hopper only.h", "#error edited");
    build(&sandbox).failed_with("compile-failed").says("edited");
    sandbox.write("include/hopper only.h", "");
    sandbox.write("cuda_runtime.h", "#error shadowed");
    build(&sandbox)
        .failed_with("compile-failed")
        .says("shadowed");
    fs::remove_file(sandbox.package.join("cuda_runtime.h")).unwrap();

    sandbox.set("NUM_JOBS", "1").set("CUDALOCK_CACHE", "off");
    build(&sandbox).succeeded();
    assert!(sandbox.archive() == with_two_jobs);
}
