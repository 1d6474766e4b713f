//! The toolkits that `install` has fetched.
//!
//! Each is in `<home>/toolkits/<release>/`, and counts only once the file `toolkit` is there, which
//! names its nvcc. That file is written last, so an interrupted download is never used.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::formats::fields::Fields;
use crate::model::{Finding, Release, known};
use crate::settings;
use crate::system::{Env, Watch, files};

/// The name of the file that marks a toolkit as complete.
pub const MARKER: &str = "toolkit";
/// The version of the marker file's format.
pub const FORMAT: u32 = 1;

/// `CUDALOCK_HOME`, or else a folder in the user's cache.
pub fn home(env: &Env) -> Result<PathBuf, Finding> {
    if let Some(setting) = env.setting(settings::HOME) {
        return env.folder_to_make(&setting);
    }
    let variable = if cfg!(windows) {
        "LOCALAPPDATA"
    } else {
        "XDG_CACHE_HOME"
    };
    let cache = env
        .raw(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let cache = cache.or_else(|| Some(env.home()?.join(".cache")));
    Ok(cache
        .unwrap_or_else(|| env.cwd().join("target"))
        .join("cudalock"))
}

pub fn folder(home: &Path, release: Release) -> PathBuf {
    home.join("toolkits").join(release.to_string())
}

/// The nvcc of the finished toolkit in `folder`.
pub fn nvcc_in(folder: &Path) -> Result<PathBuf> {
    let text = fs::read_to_string(folder.join(MARKER))?;
    Ok(folder.join(Fields::parse(&text, FORMAT)?.require("nvcc")?))
}

/// Every finished toolkit, and its nvcc.
pub fn list(env: &Env, home: &Path) -> Vec<(Release, PathBuf)> {
    let release_and_nvcc = |folder: &PathBuf| {
        Some((
            Release::parse(files::name(folder)).ok()?,
            nvcc_in(folder).ok()?,
        ))
    };
    let found: Vec<_> = files::list(&home.join("toolkits"))
        .iter()
        .filter_map(release_and_nvcc)
        .collect();
    if found.is_empty() {
        // A crate that built without CUDA should notice the first `install`.
        for release in known::releases().filter(|release| *release >= known::OLDEST_FETCHABLE) {
            env.watch(Watch::Absent(folder(home, release).join(MARKER)));
        }
    }
    found
}
