//! Fetching a matching set of NVIDIA's own packages, through the installers that the user has.

mod installers;
#[cfg(feature = "command")]
pub mod request;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;

use self::installers::Installer;
use crate::judge::needs::OLDEST_FETCHABLE;
use crate::judge::toolkit::mixed;
use crate::model::{Code, Finding, Release, known, text};
use crate::observe::toolkit::Prober;
use crate::observe::{Env, Platform, Setting, compiler, fetched, files, search};

pub const LICENCE: &str = "these are NVIDIA's packages, under the NVIDIA CUDA Toolkit End User License Agreement (EULA), which comes with them";

/// Who is watching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The command: installers show their own progress on stderr.
    Command,
    /// A build script, whose output Cargo holds back: a line goes to the terminal, if there is one.
    BuildScript,
}

impl Progress {
    pub fn say(self, message: &str) {
        let message = text::safe(message);
        eprintln!("cudalock: {message}");
        if self == Self::BuildScript
            && let Ok(mut terminal) = File::options().write(true).open("/dev/tty")
        {
            let _ = writeln!(terminal, "\r\x1b[Kcudalock: {message}");
        }
    }
}

/// The nvcc of `release` among the fetched toolkits, which is fetched unless it is there and whole.
pub fn fetch(env: &Env, release: Release, progress: Progress) -> Result<PathBuf, Finding> {
    check_fetchable(release)?;
    let folder = fetched::folder(&fetched::home(env)?, release);
    let finished = || {
        fetched::nvcc_in(&folder)
            .ok()
            .filter(|nvcc| examine(env, nvcc, release).is_ok())
    };
    if let Some(nvcc) = finished() {
        return Ok(nvcc);
    }
    let unwritable = |error: anyhow::Error| {
        Finding::error(
            Code::InstallFailed,
            format!("cannot write to {}: {error:#}", folder.display()),
        )
        .help("set `CUDALOCK_HOME` to a folder that you can write to, with 1 GB free")
    };
    let _lock = lock(&folder, progress).map_err(unwritable)?;
    if let Some(nvcc) = finished() {
        return Ok(nvcc);
    }

    let installers = installers::available(env, release)?;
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
        // A conda environment cannot be moved, so each attempt has a folder of its own, for good. An
        // installer that outlived an interrupted run then writes only where nobody looks.
        for old in files::glob(&folder, "set-*") {
            let _ = fs::remove_dir_all(old);
        }
        let now = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let prefix = folder.join(format!("set-{:x}", now.as_millis()));
        progress.say(&format!("running {installer}"));
        match attempt(env, &installer, &prefix, release, progress) {
            Ok(nvcc) => {
                return fetched::publish(&folder, &nvcc)
                    .map(|()| nvcc)
                    .map_err(unwritable);
            }
            Err((reason, output)) => {
                failure = failure
                    .note(format!("{installer} {reason}"))
                    .quoting(&output)
            }
        }
        let _ = fs::remove_dir_all(prefix);
    }
    Err(failure
        .help("check the network, or the installer's mirror and proxy settings, and run it again")
        .help("or use a toolkit that you have: `export CUDALOCK_NVCC=/path/to/bin/nvcc`"))
}

fn check_fetchable(release: Release) -> Result<(), Finding> {
    let fetchable = || known::releases().filter(|it| *it >= OLDEST_FETCHABLE);
    if fetchable().any(|it| it == release) || fetchable().all(|it| it < release) {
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
        return Err(finding.help(crate::judge::toolkit::how_to_get(release)));
    }
    Err(finding)
}

/// Waits for any other process that is fetching the same release. The system frees a dead one's lock.
fn lock(folder: &Path, progress: Progress) -> anyhow::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
        progress.say("waiting for another process that is fetching the same toolkit");
        file.lock().context("cannot lock it")?;
    }
    Ok(file)
}

/// On failure: the end of a sentence about the installer, and what it printed.
fn attempt(
    env: &Env,
    installer: &Installer,
    prefix: &Path,
    release: Release,
    progress: Progress,
) -> Result<PathBuf, (String, String)> {
    installer.run(env, prefix, release, progress)?;
    let setting = Setting::new("", prefix.to_string_lossy());
    let nvcc = search::named_by(env, &setting)
        .map_err(|reason| (format!("succeeded, but {reason}"), String::new()))?;
    examine(env, &nvcc, release)
        .map_err(|reason| (format!("succeeded, but its nvcc {reason}"), String::new()))?;
    Ok(nvcc)
}

/// Whether a toolkit is whole and of the right release. An error completes a sentence about its nvcc.
fn examine(env: &Env, nvcc: &Path, release: Release) -> Result<(), String> {
    let platform = Platform::of(env);
    let host_compiler = compiler::default(env, &platform);
    let timeout = env
        .timeout()
        .map_err(|finding| finding.message().to_owned())?;
    let prober = Prober {
        env,
        platform: &platform,
        timeout,
        host_compiler: host_compiler.as_deref(),
        includes: &[],
    };
    let toolkit = prober.probe(nvcc)?;
    if toolkit.release != release {
        return Err(format!("is CUDA {}", toolkit.release));
    }
    mixed(&toolkit).map_or(Ok(()), |_| {
        Err("has parts from different releases".to_owned())
    })
}
