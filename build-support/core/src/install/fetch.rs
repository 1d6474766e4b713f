//! Fetching one toolkit, so that it appears whole or not at all.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::lock::lock;
use super::{Progress, installers, marker};
use crate::model::known::{self, OLDEST_FETCHABLE};
use crate::model::{Code, Finding, Platform, Rejection, Release, ToolError, ToolkitOrigin, text};
use crate::probe::nvcc_search::{self, FoundNvcc};
use crate::probe::toolkit::Prober;
use crate::probe::{Env, fetched, files, host_compiler};
use crate::rules::remedies::{get_nvcc, name_own_nvcc};
use crate::rules::toolkit::mixed_toolkit;

pub const LICENCE: &str = "these are NVIDIA's packages, under the NVIDIA CUDA Toolkit End User License Agreement (EULA), which comes with them";

/// Returns the nvcc of `release` among the fetched toolkits, fetching it first unless a working
/// copy is there.
pub fn fetch(env: &Env, release: Release, progress: Progress) -> Result<PathBuf, Finding> {
    check_fetchable(release)?;
    let timeout = env.timeout()?;
    let folder = fetched::folder(&fetched::home(env)?, release);
    let usable_nvcc = || {
        fetched::nvcc_in(&folder)
            .ok()
            .filter(|nvcc| verify_toolkit(env, nvcc, release, timeout).is_ok())
    };
    if let Some(nvcc) = usable_nvcc() {
        return Ok(nvcc);
    }
    let unwritable = |error| unwritable(&folder, &error);
    // Check again under the lock, since another process may have fetched it in the meantime.
    let _lock = lock(&folder, "the same toolkit", progress).map_err(unwritable)?;
    if let Some(nvcc) = usable_nvcc() {
        return Ok(nvcc);
    }

    let installers = installers::for_toolkit(env, release)?;
    progress.say(&format!(
        "fetching CUDA {release} (about 350 MB) into {}",
        folder.display()
    ));
    progress.say(LICENCE);
    let mut failure = Finding::error(
        Code::InstallFailed,
        format!("could not fetch CUDA {release}"),
    );
    for installer in installers {
        // A conda environment cannot be moved, so each attempt installs into a new folder that is
        // also its final place. An installer that outlived an interrupted run then writes only to a
        // folder that is never used.
        for old in files::glob(&folder, "set-*") {
            let _ = fs::remove_dir_all(old);
        }
        let now = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let prefix = folder.join(format!("set-{:x}", now.as_millis()));
        progress.say(&format!("running {installer}"));
        let mut output = String::new();
        let installed = installer
            .install_toolkit(env, &prefix, release, progress, &mut output)
            .map_err(AttemptError::Installer)
            .and_then(|()| installed_nvcc(env, &prefix, release, timeout));
        match installed {
            Ok(nvcc) => {
                return marker::publish(&folder, &nvcc)
                    .map(|()| nvcc)
                    .map_err(unwritable);
            }
            Err(reason) => {
                failure = failure
                    .note(format!("{installer} {reason}"))
                    .quoting(&output)
            }
        }
        let _ = fs::remove_dir_all(prefix);
    }
    Err(failure
        .help("check the network, or the installer's mirror and proxy settings, and run it again")
        .help(name_own_nvcc().after("or use a toolkit that you have: ")))
}

/// Accepts a known release that can be fetched, and any release newer than the tables.
pub(super) fn check_fetchable(release: Release) -> Result<(), Finding> {
    let fetchable =
        || known::releases().filter(|fetchable_release| *fetchable_release >= OLDEST_FETCHABLE);
    if fetchable().any(|known_release| known_release == release)
        || fetchable().all(|known_release| known_release < release)
    {
        return Ok(());
    }
    let finding = Finding::error(
        Code::InstallFailed,
        format!("no installer has an nvcc of CUDA {release}"),
    )
    .note(format!(
        "these can be fetched: {}, and later ones",
        text::join(fetchable(), " ")
    ));
    if release < OLDEST_FETCHABLE {
        return Err(finding.help(get_nvcc(release)));
    }
    Err(finding)
}

pub(super) fn unwritable(folder: &Path, error: &anyhow::Error) -> Finding {
    Finding::error(
        Code::InstallFailed,
        format!("cannot write to {}: {error:#}", folder.display()),
    )
    .help("set `CUDALOCK_HOME` to a folder that you can write to, with 1 GB free")
}

/// Why an installer gave no toolkit. It displays as the end of a sentence about the installer.
enum AttemptError {
    Installer(ToolError),
    NoNvcc(PathBuf),
    Unusable(Rejection),
    OtherRelease(Release),
}

impl fmt::Display for AttemptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Installer(error) => error.fmt(f),
            Self::NoNvcc(prefix) => write!(
                f,
                "succeeded, but there is no {}",
                prefix.join("bin/nvcc").display()
            ),
            Self::Unusable(reason) => write!(f, "succeeded, but its nvcc {reason}"),
            Self::OtherRelease(release) => write!(f, "succeeded, but its nvcc is CUDA {release}"),
        }
    }
}

/// The nvcc that an installer left in `prefix`, if its toolkit is whole and of `release`.
fn installed_nvcc(
    env: &Env,
    prefix: &Path,
    release: Release,
    timeout: Duration,
) -> Result<PathBuf, AttemptError> {
    let nvcc = nvcc_search::in_prefix(env, prefix).into_iter().next();
    let nvcc = nvcc.ok_or_else(|| AttemptError::NoNvcc(prefix.to_owned()))?;
    verify_toolkit(env, &nvcc, release, timeout)?;
    Ok(nvcc)
}

/// Checks that `nvcc` works, is of `release`, and has parts that work together.
fn verify_toolkit(
    env: &Env,
    nvcc: &Path,
    release: Release,
    timeout: Duration,
) -> Result<(), AttemptError> {
    let platform = Platform::native();
    let host_compiler = host_compiler::default(env, &platform);
    let prober = Prober {
        env,
        platform: &platform,
        timeout,
        host_compiler: host_compiler.as_deref(),
        includes: &[],
    };
    let found = FoundNvcc {
        nvcc: nvcc.to_owned(),
        origin: ToolkitOrigin::Fetched,
    };
    let toolkit = prober
        .probe(&found)
        .map_err(|fault| AttemptError::Unusable(Rejection::Broken(fault)))?;
    if toolkit.release != release {
        return Err(AttemptError::OtherRelease(toolkit.release));
    }
    match mixed_toolkit(&toolkit) {
        Some(_) => Err(AttemptError::Unusable(Rejection::MixedParts)),
        None => Ok(()),
    }
}
