//! The fields of the JSON documents, and their types. Further fields may be added.

use cudalock_test_support::{Outcome, Sandbox, real, stand_in, write};
use serde_json::{Value, json};

use crate::{
    ANY_TEXT, assert_includes, cudalock, document, host, installer, library, with_archive,
};

/// Asserts that the command exits with `status`, which its document repeats beside these fields.
#[track_caller]
fn assert_document(sandbox: &Sandbox, words: &str, status: i32, fields: Value) {
    let outcome = cudalock(sandbox, &format!("{words} --format json"));
    let document = document(outcome.exited(status));
    assert_includes(&document, &json!({"schema": 1, "status": status}));
    assert_includes(&document, &fields);
}

#[test]
fn check_lists_files_libraries_gpus_and_driver() {
    let sandbox = Sandbox::new();
    let runtime = host(&sandbox, "13.0");
    let host = sandbox.package.join("host.so");
    let library = json!({
        "name": "libcudart.so.13", "path": runtime, "found": ANY_TEXT, "needed_by": host, "cudart": "13.0",
    });
    let fields = json!({"findings": [], "files": [host], "libraries": [library], "gpus": [], "driver": null});
    assert_document(&sandbox, "check host.so", 0, fields);
}

#[test]
fn check_gives_each_finding_whole() {
    let sandbox = with_archive();
    let finding = json!({
        "code": "no-kernel-image", "level": "error", "message": ANY_TEXT,
        "path": sandbox.package.join("kernels.a"), "package": null, "output": null,
    });
    let words = "check kernels.a --gpu T4,8.0 --driver 580.65";
    let fields = json!({"findings": [finding], "gpus": ["7.5", "8.0"], "driver": "580.65"});
    assert_document(&sandbox, words, 1, fields);
    let document = document(&cudalock(&sandbox, &format!("{words} --format json")));
    for list in ["notes", "help"] {
        assert!(document["findings"][0][list][0].is_string(), "{document:#}");
    }
}

#[test]
fn check_and_doctor_describe_an_environments_torch() {
    let (sandbox, _) = Sandbox::with_stand_in("13.0");
    let (prefix, site) = stand_in::torch_environment(&sandbox.package, Some("13.0"));
    let record = site.join("torch-2.9.0.dist-info");
    write(&record.join("METADATA"), "Name: torch\nVersion: 2.9.0\n");
    write(
        &record.join("RECORD"),
        "torch/lib/libtorch_global_deps.so,,\n",
    );

    let checked = document(&cudalock(&sandbox, "check venv --format json"));
    let torch = json!({"name": "torch", "version": "2.9.0", "verdict": ANY_TEXT, "record": record, "cuda": "13.0"});
    assert_includes(&checked["packages"][0], &torch);
    let examined = document(&cudalock(&sandbox, "doctor --host venv --format json"));
    let torch =
        json!({"python": prefix.join("bin/python"), "path": site.join("torch"), "release": "13.0"});
    assert_includes(&examined["torch"], &torch);
}

#[test]
fn a_refusal_is_a_document_too() {
    let sandbox = Sandbox::new();
    for (words, code) in [
        ("check absent.so", "io-error"),
        ("check absent.so --gpu fast", "invalid-setting"),
        ("inspect absent.so", "io-error"),
        ("explain nonsense", "invalid-setting"),
        ("install banana", "invalid-setting"),
    ] {
        assert_document(
            &sandbox,
            words,
            2,
            json!({"findings": [{"code": code, "level": "error"}]}),
        );
    }
}

#[test]
fn each_help_line_is_also_a_remedy_with_its_steps() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDALOCK_NVCC", "/absent");
    for (program, typed) in [
        (env!("CARGO_BIN_EXE_cargo-cudalock"), "cargo cudalock"),
        (env!("CARGO_BIN_EXE_cudalock"), "cudalock"),
    ] {
        let outcome = Outcome::of(sandbox.command(program).args(["doctor", "--format=json"]));
        let finding = &document(&outcome)["findings"][0];
        let install = format!("{typed} install 13.0");
        let words: Vec<&str> = install.split(' ').collect();
        let remedies = json!([
            {"text": finding["help"][0], "certain": false, "steps": [{"unset": "CUDALOCK_NVCC"}]},
            {"text": finding["help"][1], "certain": false, "steps": [{"run": words}]},
        ]);
        assert_includes(&finding["remedies"], &remedies);
        outcome.says(format!("`{install}`"));
    }
}

#[test]
fn inspect_describes_device_code_and_stamps() {
    let kernel = "__global__ void fill(int *out) { *out = 1; }";
    let mut sandbox = Sandbox::with(&real::nvcc_13(), kernel);
    sandbox
        .set("CUDALOCK_ARCHS", "8.0+PTX")
        .compile(&[])
        .succeeded();
    sandbox.write("kernels.a", sandbox.archive());
    let stamp = json!({
        "nvcc": "13.0", "package": "package", "library": "kernels", "source": "k.cu",
        "sass": ["sm_80"], "ptx": ["compute_80"],
    });
    let file = json!({
        "path": sandbox.package.join("kernels.a"), "kind": "archive", "machine": null,
        "nvcc": ["13.0"], "cudart": null, "sass": ["sm_80"], "ptx": ["compute_80"], "sass_as_data": [],
        "other_entries": {}, "soname": null, "needs": [], "rpath": null, "runpath": null,
        "stamps": [stamp], "entries": null, "min_driver": "580",
    });
    assert_document(
        &sandbox,
        "inspect kernels.a",
        0,
        json!({"findings": [], "files": [file]}),
    );

    let listed = document(&cudalock(
        &sandbox,
        "inspect kernels.a --entries --format json",
    ));
    let entries = &listed["files"][0]["entries"];
    let expected = json!([
        {"module": 1, "kind": "ptx", "target": "compute_80", "nvcc": "13.0", "packing": "zstd"},
        {"module": 1, "kind": "sass", "target": "sm_80", "nvcc": "13.0", "packing": "none"},
    ]);
    assert_includes(entries, &expected);
    assert!(entries[0]["size"].is_u64());

    let listed = document(&cudalock(
        &sandbox,
        "inspect kernels.a --kernels --format json",
    ));
    let file = &listed["files"][0];
    let kernel = json!({
        "name": "fill(int*)", "symbol": "_Z4fillPi", "target": "sm_80", "module": 1, "shared": 0, "stack": 0,
    });
    let sizes = json!([{"target": "sm_80"}, {"target": "compute_80"}]);
    assert_includes(file, &json!({"kernels": [kernel], "sizes": sizes}));
    let (kernel, size) = (&file["kernels"][0], &file["sizes"][0]);
    for number in [
        &kernel["registers"],
        &kernel["code"],
        &size["bytes"],
        &size["unpacked"],
    ] {
        assert!(number.is_u64(), "{file:#}");
    }
}

#[test]
fn inspect_describes_shared_libraries() {
    let sandbox = Sandbox::new();
    host(&sandbox, "12.4");
    library(
        &sandbox,
        "old.so",
        "",
        &["-Wl,--disable-new-dtags,-rpath,/old"],
    );
    let files = json!([
        {
            "kind": "shared library", "machine": "x86_64", "soname": "host.so", "needs": ["libcudart.so.12"],
            "rpath": null, "runpath": "$ORIGIN/runtime", "cudart": null,
        },
        {"rpath": "/old", "runpath": null},
        {"cudart": "12.4"},
    ]);
    assert_document(
        &sandbox,
        "inspect host.so old.so runtime/libcudart.so.12",
        0,
        json!({"files": files}),
    );
}

#[test]
fn doctor_lists_the_machine_and_the_choices() {
    let (mut sandbox, rejected) = Sandbox::with_stand_in("13.0");
    let chosen = sandbox.toolkit("system/usr/local/cuda", "12.4");
    let shadowed = sandbox.toolkit("system/opt/cuda", "12.2");
    stand_in::driver(&sandbox.root.join("system/usr/lib"), 12040, &[86], "");
    sandbox.unset("CUDALOCK_ARCHS");
    let toolkits = [
        (&rejected, "13.0", "rejected"),
        (&chosen, "12.4", "chosen"),
        (&shadowed, "12.2", "shadowed"),
    ];
    let toolkits = toolkits.map(|(toolkit, release, verdict)| {
        json!({
            "nvcc": toolkit.nvcc, "release": release, "origin": ANY_TEXT,
            "verdict": verdict, "reason": ANY_TEXT,
        })
    });
    let runtimes = [
        ("libcudart_static.a", "static"),
        ("libcudart.so.12", "shared"),
    ];
    let runtimes = runtimes.map(|(name, linkage)| {
        let path = chosen.root.join("lib64").join(name);
        json!({"path": path, "release": "12.4", "linkage": linkage, "origin": ANY_TEXT})
    });
    let fields = json!({
        "findings": [{"code": "choice", "level": "note", "path": null}],
        "toolkits": toolkits,
        "runtimes": runtimes,
        "driver": {"version": ANY_TEXT, "cuda": "12.4"},
        "gpus": [{"name": "Stand-in GPU", "capability": "8.6"}],
        "build": {
            "nvcc": chosen.nvcc, "release": "12.4", "host_compiler": sandbox.root.join("tools/g++"),
            "runtime": runtimes[0], "sass": ["sm_86"], "ptx": ["compute_86"],
        },
    });
    assert_document(&sandbox, "doctor", 0, fields);
}

#[test]
fn doctor_with_no_toolkit_has_no_build() {
    let fields = json!({"toolkits": [], "runtimes": [], "torch": null, "driver": null, "gpus": [], "build": null});
    assert_document(&Sandbox::new(), "doctor", 1, fields);
}

#[test]
fn explain_gives_a_page_or_the_list_of_codes() {
    let sandbox = Sandbox::new();
    let page = json!({"findings": [], "code": "no-gpu", "text": ANY_TEXT, "history": null});
    assert_document(&sandbox, "explain no-gpu", 0, page);
    let page = json!({"code": "unresolved-symbol", "history": ANY_TEXT});
    assert_document(&sandbox, "explain __cudaRegisterFatBinaryEnd", 0, page);
    let page = json!({"code": "ptx-too-new", "matched": "error 222", "advice": null, "guess": false, "files": []});
    assert_document(&sandbox, "explain error 222", 0, page);
    let list = document(cudalock(&sandbox, "explain --format json").succeeded());
    assert_includes(
        &list["codes"][0],
        &json!({"code": ANY_TEXT, "summary": ANY_TEXT}),
    );
}

#[test]
fn install_gives_the_release_and_its_nvcc_or_null() {
    let sandbox = Sandbox::new();
    sandbox.program("uv", "echo 'no route' >&2; exit 1");
    let finding = json!({"code": "install-failed", "level": "error"});
    let fields = json!({"findings": [finding], "release": "13.0", "nvcc": null});
    assert_document(&sandbox, "install 13.0", 1, fields);

    installer(&sandbox, "13.0");
    let fields = json!({"findings": [], "release": "13.0", "nvcc": ANY_TEXT});
    assert_document(&sandbox, "install 13.0", 0, fields);

    let fetched = real::only(
        &sandbox.root,
        "home/.cache/cudalock/toolkits/13.0/*/nvidia/cu13",
    );
    write(&fetched.join("before.sh"), "echo 'its own words'; exit 1");
    let finding = json!({"code": "compile-failed", "output": "its own words"});
    assert_document(&sandbox, "install 13.0", 1, json!({"findings": [finding]}));
}
