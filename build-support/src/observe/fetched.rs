//! The toolkits that `install` has fetched.
//!
//! Each is in `<home>/toolkits/<release>/`, and counts only once the file `toolkit` is there, which
//! names its nvcc. That file is written last, so an interrupted download is never used.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Env, Watch, files};
use crate::model::{Finding, Release};
use crate::read::fields::{Fields, Writer};

const MARKER: &str = "toolkit";
const FORMAT: u32 = 1;

/// `CUDALOCK_HOME`, or else a folder in the user's cache.
pub fn home(env: &Env) -> Result<PathBuf, Finding> {
    if let Some(setting) = env.setting("CUDALOCK_HOME") {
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
        .filter(|it| it.is_absolute());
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

/// Marks the toolkit in `folder` as finished.
pub fn publish(folder: &Path, nvcc: &Path) -> Result<()> {
    let mut text = Writer::new(FORMAT);
    text.put("nvcc", nvcc.strip_prefix(folder)?.display());
    let temporary = folder.join("toolkit.new");
    fs::write(&temporary, text.finish())?;
    Ok(fs::rename(temporary, folder.join(MARKER))?)
}

/// Every finished toolkit, and its nvcc.
pub fn list(env: &Env, home: &Path) -> Vec<(Release, PathBuf)> {
    let finished = |folder: &PathBuf| {
        Some((
            Release::parse(files::name(folder)).ok()?,
            nvcc_in(folder).ok()?,
        ))
    };
    let found: Vec<_> = files::list(&home.join("toolkits"))
        .iter()
        .filter_map(finished)
        .collect();
    if found.is_empty() {
        // A crate that built without CUDA should notice the first `install`.
        for release in crate::model::known::releases().filter(|it| it.major() >= 12) {
            env.watch(Watch::Absent(folder(home, release).join(MARKER)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let folder = tempfile::tempdir().unwrap();
        let nvcc = folder.path().join("1/bin/nvcc");
        publish(folder.path(), &nvcc).unwrap();
        assert_eq!(
            fs::read_to_string(folder.path().join("toolkit")).unwrap(),
            "format=1\nnvcc=1/bin/nvcc\n"
        );
        assert_eq!(nvcc_in(folder.path()).unwrap(), nvcc);
    }
}
