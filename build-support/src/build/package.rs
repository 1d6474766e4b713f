//! The crate whose build script is running, and names for its files that hold in any checkout.

use std::path::{Path, PathBuf};

use super::quoting;
use crate::model::{Code, Finding};
use crate::observe::{Env, files};

/// Stands for `OUT_DIR`, which differs between `check`, debug and release.
const OUT: &str = "<out>/";

#[derive(Clone, Debug)]
pub struct Package {
    pub name: String,
    /// Where compilers run, and what relative paths start from.
    pub folder: PathBuf,
    pub out_dir: PathBuf,
}

impl Package {
    pub fn of(env: &Env) -> Result<Self, Finding> {
        let out_dir = env.untracked("OUT_DIR").ok_or_else(|| {
            Finding::error(
                Code::InvalidSetting,
                "`OUT_DIR` is not set: cudalock compiles only from a build script",
            )
        })?;
        let name = env
            .untracked("CARGO_PKG_NAME")
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Ok(Self {
            name,
            folder: env.cwd().to_owned(),
            out_dir: env.cwd().join(out_dir),
        })
    }

    /// Refuses folders that nvcc cannot work in.
    pub fn check_folders(&self) -> Result<(), Finding> {
        quoting::path("the package's folder", &files::real(&self.folder))?;
        quoting::path("Cargo's target folder", &self.out_dir)?;
        quoting::path("Cargo's target folder", &files::real(&self.out_dir))?;
        Ok(())
    }

    /// cudalock's own folder for one library or module set.
    pub fn work_folder(&self, name: &str) -> PathBuf {
        self.out_dir.join("cudalock").join("work").join(name)
    }

    /// A path as compilers are given it: relative to the package if it is inside, as in `cuda/nms.cu`.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let inside = path
            .strip_prefix(&self.folder)
            .ok()
            .filter(|_| !path.starts_with(&self.out_dir));
        let parts = inside
            .unwrap_or(path)
            .components()
            .filter(|it| *it != std::path::Component::CurDir);
        let path: PathBuf = parts.collect();
        if path.as_os_str().is_empty() {
            ".".into()
        } else {
            path
        }
    }

    /// A name for a path that is the same in another checkout or profile.
    pub fn portable(&self, path: &Path) -> String {
        match path.strip_prefix(&self.out_dir) {
            Ok(rest) => format!("{OUT}{}", rest.display()),
            Err(_) => self.relative(path).display().to_string(),
        }
    }

    /// The path that a [`portable`](Self::portable) name stands for here.
    pub fn locate(&self, name: &str) -> PathBuf {
        match name.strip_prefix(OUT) {
            Some(rest) => self.out_dir.join(rest),
            None => self.folder.join(name),
        }
    }
}
