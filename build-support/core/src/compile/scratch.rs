//! Substitute folders and source files, for paths that nvcc cannot handle.
//!
//! nvcc names its intermediate files after the source, and passes their paths on without escaping
//! commas or double quotes. A comma splits the path, and a double quote ends the shell's quoting.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::formats::quoting;
use crate::system::files;
use crate::system::temporary::TemporaryFolder;

/// An empty folder for nvcc to work in.
pub struct Scratch {
    path: PathBuf,
    _temporary: Option<TemporaryFolder>,
    _lock: Option<File>,
}

impl Scratch {
    /// Creates `wanted` afresh, or a private temporary folder if nvcc cannot handle that path.
    ///
    /// This first waits for any other process that uses `wanted`. A script outlives a build tool that
    /// is killed, and would remove the next build's files or replace its archive.
    pub fn new(wanted: PathBuf) -> Result<Self> {
        // Some file systems have no locks.
        let beside = wanted.with_file_name(format!(".{}.lock", files::name(&wanted)));
        let _lock = files::lock(&beside, &|| {}).ok();
        let (path, _temporary) = if quoting::fit_for_intermediates(&wanted) {
            let _ = fs::remove_dir_all(&wanted);
            fs::create_dir_all(&wanted)
                .with_context(|| format!("cannot make {}", wanted.display()))?;
            (wanted, None)
        } else {
            let parent =
                Some(std::env::temp_dir()).filter(|folder| quoting::fit_for_intermediates(folder));
            let parent = parent.unwrap_or("/tmp".into());
            let folder = TemporaryFolder::new_in(&parent)
                .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
            (folder.path().to_owned(), Some(folder))
        };
        Ok(Self {
            path,
            _temporary,
            _lock,
        })
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

/// The file to give nvcc: `source` itself, or if nvcc cannot handle its name, a wrapper in `folder`
/// that includes it.
pub fn source_for_nvcc(source: &Path, package: &Path, folder: &Path) -> Result<PathBuf> {
    if quoting::fit_for_intermediates(Path::new(files::name(source))) {
        return Ok(source.to_owned());
    }
    let absolute = package.join(source).display().to_string();
    let line = match (absolute.contains('"'), absolute.contains('>')) {
        (false, _) => format!("#include \"{absolute}\"\n"),
        (true, false) => format!("#include <{absolute}>\n"),
        (true, true) => {
            bail!("nvcc cannot take a source with both `\"` and `>` in its path: {absolute}")
        }
    };
    let wrapper = folder
        .join("source")
        .with_extension(source.extension().unwrap_or_default());
    fs::write(&wrapper, line).with_context(|| format!("cannot write {}", wrapper.display()))?;
    Ok(wrapper)
}
