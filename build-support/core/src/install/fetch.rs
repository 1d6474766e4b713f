//! Fetching one toolkit, so that it appears whole or not at all.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Progress;
use super::installers::{self, Installer};
use crate::formats::fields::Writer;
use crate::host_compiler;
use crate::model::known::{self, OLDEST_FETCHABLE};
use crate::model::{Code, Finding, Platform, Rejection, Release, ToolError, ToolkitOrigin, text};
use crate::rules::remedies::{get_nvcc, name_own_nvcc};
use crate::system::{Env, files};
use crate::toolkit::fetched;
use crate::toolkit::installation::Prober;
use crate::toolkit::nvcc_search::{self, FoundNvcc};
use crate::toolkit::rules::mixed_toolkit;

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
    let attempt = &|installer: &Installer, prefix: &Path, output: &mut String| {
        progress.say(&format!("running {installer}"));
        installer
            .install_toolkit(env, prefix, release, progress, output)
            .map_err(AttemptError::Installer)?;
        installed_nvcc(env, prefix, release, timeout)
    };
    // A conda environment cannot be moved, so an attempt's folder is also its final place.
    let (_, nvcc) = try_each(
        &installers,
        &format!("CUDA {release}"),
        &folder,
        "set",
        attempt,
    )
    .map_err(|failure| {
        failure
            .help(
                "check the network, or the installer's mirror and proxy settings, and run it again",
            )
            .help(name_own_nvcc().after("or use a toolkit that you have: "))
    })?;
    write_marker(&folder, &nvcc).map_err(unwritable)?;
    Ok(nvcc)
}

/// Marks the toolkit in `folder` as finished.
fn write_marker(folder: &Path, nvcc: &Path) -> anyhow::Result<()> {
    let mut text = Writer::new(fetched::FORMAT);
    text.put("nvcc", nvcc.strip_prefix(folder)?.display());
    let temporary = folder.join("toolkit.new");
    fs::write(&temporary, text.finish())?;
    Ok(fs::rename(temporary, folder.join(fetched::MARKER))?)
}

/// Locks `folder`, waiting for any other process that is fetching `what` into it.
pub(super) fn lock(folder: &Path, what: &str, progress: Progress) -> anyhow::Result<Option<File>> {
    let say = || {
        progress.say(&format!(
            "waiting for another process that is fetching {what}"
        ))
    };
    let path = folder.join("lock");
    match files::lock(&path, &say) {
        Ok(file) => Ok(Some(file)),
        // Some file systems have no locks, and a fetch is still worth trying there.
        Err(_) if File::create(&path).is_ok() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Has one installer fill a folder, and gives the path that is wanted of it. The string receives what the
/// installer said, unless that was shown.
type Fill<'a> = dyn Fn(&Installer, &Path, &mut String) -> Result<PathBuf, AttemptError> + 'a;

/// Tries each installer until one fetches `title`, and returns its folder and what `fill` gave.
///
/// Each attempt gets a new folder, `<parent>/<stem>-*`. An installer that outlived an interrupted run
/// then writes only to a folder that is never used.
pub(super) fn try_each(
    installers: &[Installer],
    title: &str,
    parent: &Path,
    stem: &str,
    fill: &Fill,
) -> Result<(PathBuf, PathBuf), Finding> {
    let mut failure = Finding::error(Code::InstallFailed, format!("could not fetch {title}"));
    for installer in installers {
        for old in files::glob(parent, &format!("{stem}-*")) {
            let _ = fs::remove_dir_all(old);
        }
        let folder = parent.join(format!("{stem}-{}", files::unique_name()));
        let mut output = String::new();
        match fill(installer, &folder, &mut output) {
            Ok(wanted) => return Ok((folder, wanted)),
            Err(reason) => failure = failure.note(format!("{installer} {reason}")),
        }
        // The best installer's complaint says the most.
        if failure.output().is_none() {
            failure = failure.quoting(&output);
        }
        let _ = fs::remove_dir_all(folder);
    }
    Err(failure)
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

/// Why an installer gave nothing of use. It displays as the end of a sentence about the installer.
pub(super) enum AttemptError {
    Installer(ToolError),
    NotOffered,
    NoHeader(&'static str),
    NoNvcc(PathBuf),
    Unusable(Rejection),
    OtherRelease(Release),
}

impl fmt::Display for AttemptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Installer(error) => error.fmt(f),
            Self::NotOffered => f.write_str("has no such package for this release"),
            Self::NoHeader(header) => write!(f, "succeeded, but there is no `{header}`"),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_marker_is_read_and_written() {
        let folder = tempfile::tempdir().unwrap();
        let nvcc = folder.path().join("1/bin/nvcc");
        write_marker(folder.path(), &nvcc).unwrap();
        assert_eq!(
            fs::read_to_string(folder.path().join("toolkit")).unwrap(),
            "format=1\nnvcc=1/bin/nvcc\n"
        );
        assert_eq!(fetched::nvcc_in(folder.path()).unwrap(), nvcc);
    }
}
