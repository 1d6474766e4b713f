//! The command's subcommands, options and exit statuses.

use cudalock_test_support::{Outcome, Sandbox, stand_in, write};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    allow_cargo, assert_includes, cudalock, document, host, installer, library, with_archive,
};

const CODES: &str = "release-mismatch runtime-older unresolved-symbol library-not-found \
    multiple-runtimes toolkit-not-found shadowed-nvcc mixed-toolkit unsupported-host-compiler \
    unsupported-arch no-gpu no-kernel-image driver-too-old ptx-too-new stub-driver bundled-driver \
    compat-driver not-pic missing-device-link wrong-machine cxx-abi-mismatch host-without-cuda \
    compile-failed compiler-warning invalid-setting install-failed launcher-failed cache-unusable \
    io-error choice not-judged duplicate-symbol driver-unusable code-too-large executable-stack \
    version-mismatch register-spill unchecked-kernel kernels-skipped draft-build always-reruns";

#[track_caller]
fn assert_statuses(sandbox: &Sandbox, runs: &[(&str, i32)]) {
    for &(words, status) in runs {
        let outcome = cudalock(sandbox, words);
        assert_eq!(outcome.status, Some(status), "{words}:\n{}", outcome.text());
    }
}

#[test]
fn help_and_version_pass_and_wrong_usage_is_status_2() {
    let sandbox = Sandbox::new();
    let version = format!("cargo-cudalock {}\n", env!("CARGO_PKG_VERSION"));
    for words in ["--version", "-V", "cudalock --version"] {
        assert_eq!(cudalock(&sandbox, words).succeeded().stdout, version);
    }
    for name in [
        "check",
        "inspect",
        "explain",
        "doctor",
        "run",
        "env",
        "install",
        "compile-commands",
        "completions",
    ] {
        for words in [
            format!("{name} --help"),
            format!("{name} -h"),
            format!("help {name}"),
        ] {
            cudalock(&sandbox, &words)
                .succeeded()
                .says(format!("cargo cudalock {name}"));
        }
    }
    assert_statuses(
        &sandbox,
        &[
            ("", 2),
            ("unknown", 2),
            ("check --unknown", 2),
            ("doctor --format xml", 2),
            ("inspect", 2),
            ("completions", 2),
        ],
    );
}

#[test]
fn check_judges_by_gpu_and_driver_and_rules_by_code() {
    assert_statuses(
        &with_archive(),
        &[
            ("check kernels.a", 0),
            ("check kernels.a -v", 0),
            ("check kernels.a --verbose", 0),
            ("cudalock check kernels.a kernels.a", 0),
            (
                "check kernels.a --gpu A100,8.6 --gpu sm_89 --driver 580.65",
                0,
            ),
            ("check kernels.a --gpu ampere", 0),
            ("check kernels.a --gpu none", 0),
            ("check kernels.a --gpu native", 0),
            ("check kernels.a --gpu A100 --gpu T4", 1),
            (
                "check kernels.a --gpu T4 --allow no-gpu --allow no-kernel-image",
                0,
            ),
            (
                "check kernels.a --gpu T4 --allow no-kernel-image --deny no-kernel-image",
                1,
            ),
            ("check kernels.a --driver 550.54", 1),
            ("check kernels.a --driver 580.65 --driver 550.54", 1),
            ("check kernels.a --driver 580.65,550.54", 1),
            ("check kernels.a --driver newest", 2),
            ("check absent.a --allow io-error", 2),
            ("check", 2),
        ],
    );
}

#[test]
fn check_takes_hosts_and_can_deny_warnings() {
    let sandbox = with_archive();
    host(&sandbox, "12.4");
    assert_statuses(
        &sandbox,
        &[
            ("check kernels.a --host host.so", 1),
            ("check kernels.a --host ../cuda/lib64/libcudart.so.13", 0),
            (
                "check kernels.a --host host.so --host ../cuda/lib64/libcudart.so.13",
                1,
            ),
            ("check host.so --host ../cuda/lib64/libcudart.so.13", 0),
            (
                "check host.so --host ../cuda/lib64/libcudart.so.13 --deny warnings",
                1,
            ),
        ],
    );
}

#[test]
fn check_takes_external_libraries_and_an_image() {
    let sandbox = Sandbox::new();
    let folder = sandbox.package.join("image/usr/lib");
    let runtime = stand_in::shared_runtime(&folder, "13.0", &stand_in::EXPORTS);
    library(&sandbox, "ext.so", "", &[runtime.to_str().unwrap()]);
    assert_statuses(
        &sandbox,
        &[
            ("check ext.so", 1),
            (
                "check ext.so --external libother.so --external libcudart.so.13",
                0,
            ),
            ("check ext.so --sysroot image", 0),
        ],
    );
}

#[test]
fn check_takes_an_archive_that_docker_saved() {
    let sandbox = Sandbox::new();
    let folder = sandbox.package.join("layer/usr/lib");
    let runtime = stand_in::shared_runtime(&folder, "13.0", &stand_in::EXPORTS);
    library(&sandbox, "layer/ext.so", "", &[runtime.to_str().unwrap()]);
    let pack = |folder: &str| {
        let mut archive = tar::Builder::new(Vec::new());
        archive
            .append_dir_all("", sandbox.package.join(folder))
            .unwrap();
        archive.into_inner().unwrap()
    };
    let layer = pack("layer");
    let digest: String = Sha256::digest(&layer)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{digest}")]});
    let config = json!({"os": "linux", "architecture": "amd64", "rootfs": rootfs});
    let manifest =
        json!([{"Config": "config.json", "RepoTags": ["app:1"], "Layers": ["layer.tar"]}]);
    write(&sandbox.package.join("saved/layer.tar"), layer);
    sandbox
        .write("saved/config.json", config.to_string())
        .write("saved/manifest.json", manifest.to_string())
        .write("image.tar", pack("saved"));
    assert_statuses(
        &sandbox,
        &[
            ("check /ext.so --image image.tar", 0),
            ("check /ext.so --image image.tar:app:1", 0),
            ("check /absent.so --image image.tar", 2),
        ],
    );
}

#[test]
fn the_command_also_starts_under_its_own_name() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_cudalock"));
    let help = Outcome::of(command.args(["check", "--help"]));
    help.succeeded().says("Usage: cudalock check");
}

#[test]
fn check_hands_its_build_options_to_cargo() {
    let mut sandbox = Sandbox::new();
    allow_cargo(&mut sandbox);
    sandbox.unset("__CUDALOCK_TEST_ROOT");
    sandbox.write(
        "code/Cargo.toml",
        "[workspace]\nmembers = ['first', 'second', 'broken']",
    );
    let needs_feature = "#[cfg(feature = \"on\")] fn main() {}";
    for (name, source) in [
        ("first", needs_feature),
        ("second", "fn main() {}"),
        ("broken", ""),
    ] {
        let manifest = format!("[package]\nname = '{name}'\nedition = '2024'\n[features]\non = []");
        sandbox
            .write(&format!("code/{name}/Cargo.toml"), manifest)
            .write(&format!("code/{name}/src/main.rs"), source);
    }
    let check = "check --format json --gpu none --manifest-path code/Cargo.toml";
    let words = format!("{check} --release -p first --package second -- --features first/on");
    let files = ["first", "second"].map(|name| sandbox.root.join("target/release").join(name));
    assert_includes(
        &document(cudalock(&sandbox, &words).succeeded()),
        &json!({"files": files}),
    );
    cudalock(&sandbox, check).exited(2);
}

#[test]
fn every_format_keeps_the_exit_status() {
    let sandbox = with_archive();
    let check = |format| {
        cudalock(
            &sandbox,
            &format!("check kernels.a --gpu T4 --format {format}"),
        )
    };
    check("human").exited(1).says("error[no-kernel-image]: ");
    check("github")
        .exited(1)
        .says("::error file=kernels.a,title=no-kernel-image::");
    assert_eq!(document(check("JSON").exited(1))["status"], 1);
    let location = json!({"physicalLocation": {"artifactLocation": {"uri": "kernels.a"}}});
    let run = json!({
        "tool": {"driver": {"name": "cudalock", "rules": [{"id": "no-kernel-image"}]}},
        "results": [{"ruleId": "no-kernel-image", "level": "error", "locations": [location]}],
    });
    assert_includes(
        &document(check("sarif").exited(1)),
        &json!({"version": "2.1.0", "runs": [run]}),
    );
    assert_eq!(
        document(&cudalock(&sandbox, "--format json doctor"))["schema"],
        1
    );
}

#[test]
fn inspect_passes_unless_a_file_cannot_be_read() {
    assert_statuses(
        &with_archive(),
        &[
            ("inspect kernels.a", 0),
            ("inspect --entries kernels.a .", 0),
            ("inspect kernels.a absent.a", 2),
        ],
    );
}

#[test]
fn every_code_can_be_explained_and_allowed() {
    let sandbox = with_archive();
    for code in CODES.split(' ') {
        let page = cudalock(&sandbox, &format!("explain {code}"));
        assert_eq!(page.succeeded().stdout.lines().next(), Some(code));
        cudalock(&sandbox, &format!("check kernels.a --allow {code}")).succeeded();
    }
    cudalock(&sandbox, "explain").succeeded().says("no-gpu");
    cudalock(&sandbox, "explain error 222")
        .succeeded()
        .says("ptx-too-new");
    cudalock(&sandbox, "explain nonsense").exited(2);
    sandbox.write(
        "log",
        "CUDA error: no kernel image is available for execution on the device\n",
    );
    let log = std::fs::File::open(sandbox.package.join("log")).unwrap();
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_cargo-cudalock"));
    Outcome::of(command.args(["explain", "-"]).stdin(log))
        .succeeded()
        .says("no-kernel-image");
}

#[test]
fn doctor_fails_where_a_build_would() {
    let (mut sandbox, _) = Sandbox::with_stand_in("13.0");
    cudalock(&sandbox, "doctor").succeeded();
    cudalock(&sandbox, "doctor --host none").succeeded();
    cudalock(sandbox.set("CUDALOCK_NVCC", "off"), "doctor").exited(1);
}

#[test]
fn install_prints_the_path_of_nvcc_alone() {
    let mut sandbox = Sandbox::new();
    assert_statuses(
        &sandbox,
        &[
            ("install 13.2", 1),
            ("install banana", 2),
            ("install 13.2 --match host.so", 2),
        ],
    );
    installer(&sandbox, "13.2");
    host(&sandbox, "13.2");
    let printed = cudalock(&sandbox, "install 13.2")
        .succeeded()
        .stdout
        .clone();
    let nvcc = printed.strip_suffix('\n').unwrap();
    assert_eq!(
        cudalock(&sandbox, "install --match host.so")
            .succeeded()
            .stdout,
        printed
    );
    let resolved = sandbox.set("CUDALOCK_NVCC", nvcc).script(&["resolve"]);
    assert_eq!(resolved.value("release="), "13.2");

    let best = document(&cudalock(
        sandbox.set("CUDALOCK_DRIVER", "550"),
        "install --format json",
    ));
    assert_eq!(best["release"], "12.9");
}

#[test]
fn completions_are_printed_for_five_shells() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        cudalock(&sandbox, &format!("completions {shell}"))
            .succeeded()
            .says("cargo-cudalock");
    }
}
