//! Keeping homes on disk, so that each is there whole or not at all.
//!
//! `<homes>/<name>` is a link to a folder in `<homes>/.versions/<name>`. A new version is written in
//! full, and then the link is replaced in one step. So a home keeps its path when it gains a library,
//! which matters because CMake's cache and the run paths of programs hold that path.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::layout::{Entry, Layout};
use super::sources::Sources;
use crate::formats::entry::digest;
use crate::formats::fields::Writer;
use crate::model::{Code, Finding};
use crate::runtime::driver_stub;
use crate::selection::Selection;
use crate::system::{Env, files};
use crate::toolkit::fetched;

/// The version of a home's format.
const FORMAT: u32 = 1;
/// The file that says what a home was made from.
const MARKER: &str = "home";

/// The folder that holds the homes.
pub fn folder(env: &Env) -> Result<PathBuf, Finding> {
    Ok(fetched::home(env)?.join("homes"))
}

/// The name of the home for these choices. Two builds that could not share a home get two names.
pub fn name(selection: &Selection, sources: &Sources) -> String {
    let linked = selection.libraries.iter().map(|file| &file.linker);
    let linked = Vec::from_iter(linked.filter(|file| file.shared).map(|file| &file.path));
    let choices = (
        FORMAT,
        &selection.toolkit.root,
        &selection.host_compiler.path,
        &sources.distinct_folders,
        linked,
    );
    let hash = digest(format!("{choices:?}").as_bytes()) as u32;
    format!("{}-{hash:08x}", selection.toolkit.release)
}

/// Makes the home at `root`, unless it is already as `layout` says.
pub fn ensure(
    env: &Env,
    selection: &Selection,
    layout: &Layout,
    root: &Path,
) -> Result<(), Finding> {
    let failure = |reason: String| {
        let message = format!("cannot make the CUDA home {}: {reason}", root.display());
        Finding::error(Code::InstallFailed, message)
    };
    if root.to_str().is_none_or(|path| path.contains([':', ';'])) {
        let reason = "a search path cannot hold a folder with `:`, `;` or bytes that are not UTF-8";
        return Err(failure(reason.to_owned()).help("set `CUDALOCK_HOME` to another folder"));
    }
    let mut marker = Writer::new(FORMAT);
    let contents = digest(format!("{layout:?}").as_bytes());
    marker.put("nvcc", selection.toolkit.nvcc.display());
    marker.put("contents", format_args!("{contents:032x}"));
    let version = Version {
        env,
        selection,
        layout,
        marker: marker.finish(),
    };
    if version.is_at(root) {
        return Ok(());
    }
    version.publish(root).map_err(|error| {
        failure(format!("{error:#}")).help(
            "set `CUDALOCK_HOME` to a folder that you can write to, on a disk with free space",
        )
    })
}

/// One version of a home.
struct Version<'a> {
    env: &'a Env,
    selection: &'a Selection,
    layout: &'a Layout,
    marker: String,
}

impl Version<'_> {
    fn is_at(&self, root: &Path) -> bool {
        let holds = |path: &Path, text: &str| fs::read_to_string(path).is_ok_and(|old| old == text);
        holds(&root.join(MARKER), &self.marker)
            && self.layout.0.iter().all(|(path, entry)| {
                let path = root.join(path);
                match entry {
                    Entry::Link(target) => fs::read_link(path).is_ok_and(|old| old == *target),
                    Entry::Text(text) => holds(&path, text),
                    Entry::Script(text) => {
                        holds(&path, text) && self.env.program(&path.to_string_lossy()).is_some()
                    }
                    Entry::GeneratedStub => path.is_file(),
                }
            })
    }

    fn publish(&self, root: &Path) -> Result<()> {
        let relative = Path::new(".versions").join(files::name(root));
        let versions = root.with_file_name(&relative);
        let _lock = files::lock(&versions.join("lock"), &|| {})?;
        if self.is_at(root) {
            return Ok(());
        }
        // A build that is under way may be reading the present version, so that one stays.
        let present = files::real(root);
        for old in files::glob(&versions, "version-*") {
            if files::real(&old) != present {
                let _ = fs::remove_dir_all(old);
            }
        }
        let name = format!("version-{}", files::unique_name());
        let (folder, link) = (versions.join(&name), versions.join("link"));
        let write_and_switch = || -> Result<()> {
            self.write(&folder)?;
            let _ = fs::remove_file(&link);
            files::symlink(&relative.join(&name), &link)?;
            // Copying a cache can turn the link into a folder.
            if !root.is_symlink() {
                let _ = fs::remove_dir_all(root);
            }
            Ok(fs::rename(&link, root)?)
        };
        write_and_switch().inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        for (path, entry) in &self.layout.0 {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            match entry {
                Entry::Link(target) => files::symlink(target, &path)?,
                Entry::Text(text) => fs::write(&path, text)?,
                Entry::Script(text) => write_script(&path, text)?,
                Entry::GeneratedStub => self.write_stub(&path, &folder.join("scratch"))?,
            }
        }
        Ok(fs::write(folder.join(MARKER), &self.marker)?)
    }

    fn write_stub(&self, path: &Path, scratch: &Path) -> Result<()> {
        let Selection {
            toolkit,
            host_compiler,
            settings,
            ..
        } = self.selection;
        let stub = driver_stub::make(self.env, toolkit, host_compiler, scratch, settings.timeout)
            .context("the stub of the driver could not be compiled or written")?;
        fs::rename(stub, path)?;
        Ok(fs::remove_dir_all(scratch)?)
    }
}

fn write_script(path: &Path, text: &str) -> io::Result<()> {
    fs::write(path, text)?;
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    Ok(())
}
