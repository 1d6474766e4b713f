//! The cures for someone who builds against torch, which reads none of cudalock's variables.

use cudalock_core::model::known::OLDEST_FETCHABLE;
use cudalock_core::model::text::shell_word;
use cudalock_core::model::{Candidate, Code, Finding, Release};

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
pub fn too_old_to_fetch_for(torch: &TorchHost, candidates: &[Candidate]) -> Option<Finding> {
    let release = torch.release;
    let mut installed = candidates.iter().filter_map(|candidate| candidate.release);
    if release >= OLDEST_FETCHABLE || installed.any(|other| other.same_family(release)) {
        return None;
    }
    let message = format!(
        "torch is CUDA {release}, and no toolkit of CUDA {} is installed",
        release.family()
    );
    let folder = format!("\"$HOME/cuda-{release}\"");
    let (packages, toolkit) = if release >= FIRST_LABELLED {
        (
            format!("-c nvidia/label/cuda-{release}.0 cuda"),
            folder.clone(),
        )
    } else {
        let toolkit = format!("{folder}/pkgs/cuda-toolkit");
        (format!("-c conda-forge cudatoolkit-dev={release}"), toolkit)
    };
    let python = shell_word(torch.interpreter.display());
    let others = candidates.iter().filter_map(|candidate| {
        let nvcc = candidate.nvcc.display();
        Some(format!("{nvcc} is CUDA {}", candidate.release?))
    });
    let finding = Finding::error(Code::ToolkitNotFound, message)
        .about(&torch.folder)
        .note(format!("torch is {}", torch.folder.display()))
        .with_notes(others)
        .note(format!("cudalock fetches CUDA {OLDEST_FETCHABLE} and later"))
        .help(format!(
            "install such a toolkit: `conda create -y -p {folder} {packages} && export CUDA_HOME={toolkit}`"
        ))
        .help(format!(
            "or install a newer torch: `{python} -m pip install --upgrade torch`"
        ));
    Some(finding)
}

/// The line that builds the extension in the working folder for `torch`. An environment that is not
/// active has to be named.
pub fn run_line(torch: &TorchHost, is_active: bool) -> String {
    let python = shell_word(torch.interpreter.display());
    let (host, pip) = if is_active {
        (String::new(), "pip".to_owned())
    } else {
        (format!(" --host {python}"), format!("{python} -m pip"))
    };
    format!("cudalock run{host} -- {pip} install --no-build-isolation .")
}
