//! Deciding which CUDA release `install` should fetch.

use std::path::PathBuf;

use cudalock_core::fleet::{self, detect};
use cudalock_core::install::Progress;
use cudalock_core::model::known::OLDEST_FETCHABLE;
use cudalock_core::model::{Code, Finding, Findings, Platform, Release, Setting, Verdict};
use cudalock_core::options::{Context, Observations, Options, Purpose};
use cudalock_core::python::{self, HostFacts};
use cudalock_core::selection::resolve;
use cudalock_core::system::{Env, machine};
use cudalock_core::toolkit::choice::{InstallPermission, Needs};

/// The release and nvcc of each toolkit that a build could use and that libraries can be fetched
/// for. The one that a build would choose is first.
pub fn usable_toolkits(env: &Env) -> Vec<(Release, PathBuf)> {
    let context = Context {
        env,
        platform: &Platform::native(),
        options: &Options::default(),
        purpose: Purpose::Diagnosis,
        out_dir: None,
        build_folder: None,
    };
    let mut observations = Observations::default();
    let _ = resolve(&context, &mut observations, &mut Findings::default());
    let mut candidates = observations.candidates;
    candidates.retain(|candidate| !matches!(candidate.verdict, Verdict::Rejected(_)));
    candidates.sort_by_key(|candidate| candidate.verdict != Verdict::Chosen);
    candidates
        .into_iter()
        .filter_map(|candidate| Some((candidate.release?, candidate.nvcc)))
        .filter(|(release, _)| *release >= OLDEST_FETCHABLE)
        .collect()
}

/// The release for a typed `12.9`, `12` or `auto`. Where that leaves a choice, the first of
/// `preferred` that it covers is taken, or else the best release for this machine.
pub fn release_named(
    env: &Env,
    typed: &str,
    mut preferred: impl Iterator<Item = Release>,
) -> Result<Release, Finding> {
    let setting = Setting::of_argument("RELEASE", typed);
    let permission = setting.parse(InstallPermission::parse)?;
    let preferred = preferred.find(|release| permission.covers(*release));
    if let Some(release) = permission.exact().or(preferred) {
        return Ok(release);
    }
    let fleet = fleet::choose(
        None,
        env.named_driver()?,
        detect::hardware(env, env.timeout()?),
    );
    let needs = Needs {
        driver: fleet.driver,
        archs: fleet.gpus.iter().map(|gpu| gpu.capability.into()).collect(),
        glibc: machine::glibc_version(),
        ..Needs::default()
    };
    let first_of_major = permission.major.map(|major| Release::new(major, 0));
    needs
        .best_to_fetch(permission.major)
        .or(first_of_major)
        .ok_or_else(|| setting.refuse(Code::InvalidSetting, "no release fits"))
}

/// The release of the runtime that a host loads, or that a file is or contains.
pub fn release_matching(env: &Env, typed: &str) -> Result<Release, Finding> {
    let runtime = HostFacts::examine(env, &python::locate(env, typed)).runtime?;
    let (release, path) = (runtime.release, runtime.path.display());
    Progress::Shown.say(&format!(
        "matching CUDA {release}: {path}, {}",
        runtime.origin
    ));
    Ok(release)
}
