//! The cures for someone who builds against torch, which reads none of cudalock's variables.

use cudalock_core::model::known::OLDEST_FETCHABLE;
use cudalock_core::model::{Candidate, Code, Finding, Invocation, Release, Remedy, Step};
use cudalock_core::system::Env;

use super::host::TorchHost;

pub const NOT_FOR_TORCH: &str = "if the build is not for that torch, add `--host none`";

/// NVIDIA's conda channel has a label for each release from this one on.
const FIRST_LABELLED: Release = Release::new(11, 3);

/// Whether `finding` is an error that another toolkit would mend.
pub fn blames_toolkit(finding: &Finding) -> bool {
    let codes = [
        Code::ToolkitNotFound,
        Code::ReleaseMismatch,
        Code::MixedToolkit,
    ];
    finding.is_error() && codes.contains(&finding.kind())
}

/// `toolkit-not-found`, if no toolkit for `torch` can be fetched and none of `candidates` fits it.
pub fn too_old_to_fetch_for(
    env: &Env,
    torch: &TorchHost,
    candidates: &[Candidate],
) -> Option<Finding> {
    let release = torch.release;
    let mut installed = candidates.iter().filter_map(|candidate| candidate.release);
    if release >= OLDEST_FETCHABLE || installed.any(|other| other.same_family(release)) {
        return None;
    }
    let message = format!(
        "torch is CUDA {release}, and no toolkit of CUDA {} is installed",
        release.family()
    );
    let folder = env
        .home()
        .unwrap_or_default()
        .join(format!("cuda-{release}"));
    let create = Invocation::new("conda")
        .args(["create", "-y", "-p"])
        .arg(&folder);
    let (create, toolkit) = if release >= FIRST_LABELLED {
        let channel = format!("nvidia/label/cuda-{release}.0");
        (create.args(["-c", &channel, "cuda"]), folder)
    } else {
        let package = format!("cudatoolkit-dev={release}");
        (
            create.args(["-c", "conda-forge", &package]),
            folder.join("pkgs/cuda-toolkit"),
        )
    };
    let upgrade =
        Invocation::new(&torch.interpreter).args(["-m", "pip", "install", "--upgrade", "torch"]);
    let others = candidates.iter().filter_map(|candidate| {
        let nvcc = candidate.nvcc.display();
        Some(format!("{nvcc} is CUDA {}", candidate.release?))
    });
    let finding = Finding::error(Code::ToolkitNotFound, message)
        .about(&torch.folder)
        .note(format!("torch is {}", torch.folder.display()))
        .with_notes(others)
        .note(format!(
            "cudalock fetches CUDA {OLDEST_FETCHABLE} and later"
        ))
        .help(
            Remedy::new("install such a toolkit: ")
                .with_steps(vec![create.into(), Step::Set("CUDA_HOME", toolkit.into())]),
        )
        .help(Remedy::new("or install a newer torch: ").step(upgrade));
    Some(finding)
}

/// The command that builds the extension in the working folder for `torch`. An environment that is not
/// active has to be named.
pub fn build_under_run(torch: &TorchHost, is_active: bool) -> Invocation {
    let (run, python) = (Invocation::cudalock("run"), &torch.interpreter);
    let pip = match is_active {
        true => run.args(["--", "pip"]),
        false => run
            .arg("--host")
            .arg(python)
            .arg("--")
            .arg(python)
            .args(["-m", "pip"]),
    };
    pip.args(["install", "--no-build-isolation", "."])
}
