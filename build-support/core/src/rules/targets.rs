//! The targets of a build, against the GPUs of the machine that it runs on.

use super::remedies::set_targets;
use crate::model::{Code, DetectionFailure, Finding, Gpu, Release, Targets, known};

/// `no-kernel-image` for a present GPU that a list leaves out. It is only a warning here, as a list
/// is how one builds for other machines. `origin` names the settings that the list comes from.
pub fn gpu_left_out(gpu: &Gpu, targets: &Targets, nvcc: Release, origin: &str) -> Option<Finding> {
    if targets.fit_built_by(Some(nvcc), gpu.capability).is_some() {
        return None;
    }
    let message = format!(
        "this machine's GPU, {gpu}, cannot run any of the targets {targets} (error 209 at run time)"
    );
    let (with_gpu, _) = known::targets_with_gpu(gpu.capability, targets);
    let finding = Finding::warning(Code::NoKernelImage, message)
        .note(format!("the targets come from {origin}"))
        .help(set_targets(&with_gpu).after("add it: "))
        .help("if the build is for other machines, set `CUDALOCK_ALLOW=no-kernel-image`");
    Some(finding)
}

/// `no-gpu`, for a build that fell back on the portable list.
pub fn no_gpu(targets: &Targets, is_cross: bool, failures: &[DetectionFailure]) -> Finding {
    let reason = if is_cross {
        "this build is for another machine"
    } else {
        "no GPU was found"
    };
    Finding::warning(
        Code::NoGpu,
        format!("{reason}, so the portable list is built: {targets}"),
    )
    .with_notes(failures.iter().map(ToString::to_string))
    .help(
        "to build faster, name your GPUs, as in `CUDALOCK_ARCHS=8.6`; \
             `CUDALOCK_ARCHS=portable` keeps this list",
    )
}

/// The error for when `unsupported-arch` is allowed and no target remains.
pub fn no_target_left() -> Finding {
    let message = "no target is left to build for, which cannot be allowed";
    Finding::error(Code::UnsupportedArch, message)
}
