//! nvcc's flags mean what they mean to nvcc.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use cudalock_test_support::{Outcome, Sandbox, real, stand_in, write_program};

const SPELLINGS: [&str; 17] = [
    "-arch=sm_80",
    "-arch compute_80",
    "-arch=sm_80 --gpu-architecture=sm_86",
    "-arch=sm_90a",
    "-arch=compute_90a",
    "-arch=sm_90a -gencode arch=compute_90,code=[sm_90,compute_90]",
    "-arch=compute_90a -code=sm_90a",
    "-code=sm_80 -arch=compute_75 --gpu-code sm_86,compute_75",
    "-gencode=arch=compute_75,code=sm_86",
    "-gencode code=sm_86,arch=compute_75 -gencode arch=compute_86,code=sm_86",
    "--generate-code arch=compute_75,code=\"sm_75,sm_80,compute_75\" -arch=sm_89",
    "-gencode arch=compute_90,code=sm_90a",
    "-arch=all",
    "-arch=all-major",
    "-arch=sm_100f",
    "-gencode arch=compute_100f,code=sm_103",
    "-gencode arch=compute_100f,code=[sm_100,sm_103a,compute_100f]",
];

/// A sandbox in which `flags` decide the targets.
fn without_list(nvcc: &Path, source: &str) -> Sandbox {
    let mut sandbox = Sandbox::with(nvcc, source);
    sandbox.unset("CUDALOCK_ARCHS");
    sandbox
}

/// Each image that a dry run would embed, with the virtual architecture that it is made from.
fn images(sandbox: &Sandbox, nvcc: &Path, args: &[&str]) -> BTreeSet<String> {
    let mut command = sandbox.command(nvcc);
    let dry_run = Outcome::of(command.args(["--dryrun", "-c", "k.cu"]).args(args));
    let text = dry_run.succeeded().text().replace('"', "");
    let after = |line: &str, flag: &str| {
        let value = line.split_once(flag)?.1.split(' ').next()?;
        Some(value.to_owned())
    };
    let (mut from, mut made, mut images) = (String::new(), Vec::new(), BTreeSet::new());
    for line in text.lines() {
        from = after(line, " -arch ").unwrap_or(from);
        made.extend(after(line, " -o ").map(|file| (file, from.clone())));
        for image in line.split(' ').filter(|word| word.starts_with("--image")) {
            let (kind, file) = image.split_once(",file=").unwrap();
            let (_, from) = made.iter().rfind(|(made, _)| made == file).unwrap();
            images.insert(format!("{kind} from {from}"));
        }
    }
    assert!(!images.is_empty(), "{text}");
    images
}

#[test]
fn targets_are_those_of_nvccs_own_dry_run() {
    for (release, spellings) in [("12.0", &SPELLINGS[..14]), ("13.0", &SPELLINGS)] {
        let Some(nvcc) = real::nvcc(release) else {
            continue;
        };
        let mut sandbox = without_list(&nvcc, "");
        // This launcher notes nvcc's arguments and ends the build script, so nothing is compiled.
        let (launcher, log) = (sandbox.root.join("note"), sandbox.root.join("arguments"));
        write_program(&launcher, &format!("echo \"$*\" >{log:?}; kill $PPID"));
        sandbox.set("CUDALOCK_LAUNCHER", launcher);
        for spelling in spellings {
            let typed: Vec<&str> = spelling.split(' ').collect();
            let mut script = sandbox.script_command(&["file=k.cu"]);
            script.args(typed.iter().map(|flag| format!("flag={flag}")));
            let output = script.arg("compile=kernels").output().unwrap();
            let given = fs::read_to_string(&log).unwrap_or_else(|_| panic!("{output:?}"));
            fs::remove_file(&log).unwrap();
            let given = given.split(' ').filter(|arg| arg.starts_with("-gencode"));
            assert_eq!(
                images(&sandbox, &nvcc, &given.collect::<Vec<_>>()),
                images(&sandbox, &nvcc, &typed),
                "{spelling} with nvcc {release}"
            );
        }
    }
}

fn stamped_targets(sandbox: &Sandbox) -> String {
    let archive = String::from_utf8_lossy(&sandbox.archive()).into_owned();
    let (_, rest) = archive.split_once("\ntargets=").unwrap();
    rest.lines().next().unwrap().to_owned()
}

#[test]
fn the_plain_pass_is_left_out_only_where_it_refuses_the_code() {
    let hopper = "__global__ void k() { asm volatile(\"wgmma.fence.sync.aligned;\"); }";
    let mut sandbox = without_list(&real::nvcc_13(), hopper);
    sandbox.set("CUDALOCK_VERBOSE", "1");
    let warning = "plain compute_90 PTX that nvcc adds to 9.0a is left out of k.cu";
    let calls = ["flag=-arch=sm_90a"];
    let first = sandbox.compile(&calls);
    first.succeeded().says(warning).says("compiling k.cu");
    assert_eq!(stamped_targets(&sandbox), "9.0a+PTX");
    let rerun = sandbox.compile(&calls);
    rerun.succeeded().says(warning).never_says("compiling k.cu");
    assert_eq!(rerun.value("archs="), "9.0a+PTX");

    sandbox.write("k.cu", "__global__ void k() {}");
    sandbox.compile(&calls).succeeded().never_says("warning[");
    assert_eq!(stamped_targets(&sandbox), "compute_90;9.0a+PTX");
}

#[test]
fn plain_ptx_that_was_named_or_that_met_a_full_disk_is_not_left_out() {
    let (mut sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    sandbox.unset("CUDALOCK_ARCHS");
    for (words, other_flag) in [
        ("error", "flag=-gencode=arch=compute_90,code=compute_90"),
        ("error: No space left on device", "flag=-O3"),
    ] {
        let refusal = format!("[[ \"$made \" != *'compute_90 '* ]] || {{ echo {words}; exit 1; }}");
        fs::write(toolkit.root.join("before.sh"), refusal).unwrap();
        sandbox
            .compile(&["flag=-arch=sm_90a", other_flag])
            .failed_with("compile-failed");
    }
}

#[test]
fn modules_keep_their_virtual_architecture_and_their_suffix() {
    let (mut sandbox, toolkit) = Sandbox::with_stand_in("13.0");
    sandbox.unset("CUDALOCK_ARCHS");
    let from_75 = "flag=-gencode=arch=compute_75,code=sm_86";
    for (flag, call, expected) in [
        (from_75, "compile_ptx=m", "arch=compute_75,code=compute_75"),
        (from_75, "compile_cubin=m", "arch=compute_75,code=sm_86"),
        (
            "flag=-arch=sm_90a",
            "compile_cubin=m",
            "arch=compute_90a,code=sm_90a",
        ),
    ] {
        let script = sandbox.script(&["file=k.cu", flag, call]);
        script.succeeded().never_says("cargo:warning");
        let line = toolkit.compiles().pop().unwrap();
        let given = line
            .split(' ')
            .filter_map(|arg| arg.strip_prefix("-gencode="));
        assert_eq!(given.collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn the_runtime_is_the_one_that_nvcc_would_link() {
    let (mut sandbox, _) = Sandbox::with_stand_in("13.0");
    let runtime = |sandbox: &Sandbox, calls: &[&str]| {
        let script = sandbox.script(&[calls, &["resolve"]].concat());
        let mut lines = script.succeeded().stdout.lines();
        let path = lines.find(|line| line.starts_with("cudart="));
        path.map(|path| {
            if path.ends_with(".a") {
                "static"
            } else {
                "shared"
            }
        })
    };
    for (calls, expected) in [
        (&["flag=--cudart=shared"][..], Some("shared")),
        (&["flag=-cudart", "flag=none"], None),
        (&["flag=-cudart=none", "flag=-lcudart"], Some("shared")),
        (&["flag=--cudart=shared", "cudart=static"], Some("static")),
    ] {
        assert_eq!(runtime(&sandbox, calls), expected, "{calls:?}");
    }
    sandbox.set("NVCC_APPEND_FLAGS", "-cudart shared");
    assert_eq!(runtime(&sandbox, &[]), Some("shared"));
}

#[test]
fn libraries_in_flags_are_linked_and_a_missing_one_is_a_warning() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    sandbox
        .compile(&["flag=-lcurand", "flag=-lm", "flag=-lineinfo"])
        .succeeded()
        .says("warning[library-not-found]");

    let library = sandbox.package.join("vendor/libcurand.so.10");
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    let flags = ["-shared", "-Wl,-soname,libcurand.so.10"];
    stand_in::gcc("int curandGenerate() { return 0; }", &library, &flags);
    sandbox.write(
        "k.cu",
        "extern \"C\" int curandGenerate();\nint draw() { return curandGenerate(); }",
    );
    let script = sandbox.compile(&["flag=-Lvendor", "flag=-lcurand"]);
    let mut lines = script.succeeded().stdout.lines();
    assert!(lines.any(|line| line.contains("rustc-link-lib") && line.contains("curand")));
}

#[test]
fn an_extension_in_capitals_keeps_its_language() {
    let sandbox = Sandbox::with(&real::nvcc_13(), "");
    sandbox.write("cuda/k.CU", "__global__ void k() {}");
    sandbox.write("cuda/h.CPP", "#ifdef __CUDACC__\n#error\n#endif\n");
    sandbox
        .script(&["file=cuda", "compile=kernels"])
        .succeeded();
    assert_eq!(stamped_targets(&sandbox), "8.0");
}

#[test]
fn a_source_that_needs_a_newer_target_is_told_so() {
    let source = "#include <cuda_bf16.h>\n#include <mma.h>\nusing namespace nvcuda::wmma;\n\
                  __global__ void k() { fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> f; }";
    Sandbox::with(&real::nvcc_13(), source)
        .set("CUDALOCK_ARCHS", "7.5")
        .compile(&[])
        .failed_with("compile-failed")
        .says("is compiled for 7.5")
        .says("`.file_for(\"k.cu\", \">=8.0\")`");
}

#[test]
fn relocatable_code_from_an_older_virtual_architecture_is_linked() {
    let source = "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 750\n#error\n#endif\n\
                  __global__ void k() {}";
    let sandbox = without_list(&real::nvcc_13(), source);
    let calls = ["rdc", "flag=-gencode=arch=compute_75,code=sm_86"];
    sandbox.compile(&calls).succeeded().never_says("warning[");
    assert_eq!(stamped_targets(&sandbox), "8.6");
}

#[test]
fn the_parser_knows_which_of_nvccs_options_take_a_value() {
    use cudalock_core::formats::command_line::CommandLine;
    use cudalock_test_support::{Outcome, real};

    for nvcc in ["12.0", "12.9", "13.5"].into_iter().filter_map(real::nvcc) {
        let help = Outcome::of(std::process::Command::new(nvcc).arg("--help")).stdout;
        // As in `--include-path <path>,...   (-I)`.
        let options = Vec::from_iter(
            help.lines()
                .filter(|line| line.starts_with("--") && line.contains("(-")),
        );
        assert!(options.len() > 100, "{help}");
        for line in options {
            let (start, short) = line.rsplit_once('(').unwrap();
            let (short, long) = (
                short.trim_end_matches([')', ' ']),
                start.split(' ').next().unwrap(),
            );
            // The help shows no value for `-MF`.
            let takes_value = start.trim() != long || short == "-MF";
            for name in [short, long] {
                let parsed = CommandLine::parse(&[name.to_owned(), "next".to_owned()]);
                let first = &parsed.arguments[0];
                assert_eq!(
                    first.value.as_deref(),
                    takes_value.then_some("next"),
                    "{line}"
                );
                assert!(first.name == short || !takes_value, "{line}");
            }
        }
    }
}
