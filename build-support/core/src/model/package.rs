//! The package that is being built, and names for its files that are the same in every checkout.

use std::path::{Path, PathBuf};

/// Stands for the output folder, which differs between profiles.
const OUT_DIR_PREFIX: &str = "<out>/";

#[derive(Clone, Debug)]
pub struct Package {
    pub name: String,
    /// Where compilers run, and what relative paths start from.
    pub folder: PathBuf,
    /// Where generated sources are, and where cudalock may write.
    pub out_dir: PathBuf,
}

impl Package {
    /// cudalock's own folder for one library or module set.
    pub fn work_folder(&self, name: &str) -> PathBuf {
        self.out_dir.join("cudalock").join("work").join(name)
    }

    /// A path as compilers are given it: relative to the package if it is inside, as in `cuda/nms.cu`.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let shortened = match path.strip_prefix(&self.folder) {
            Ok(inside) if !path.starts_with(&self.out_dir) => inside,
            _ => path,
        };
        let parts = shortened
            .components()
            .filter(|component| *component != std::path::Component::CurDir);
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
            Ok(rest) => format!("{OUT_DIR_PREFIX}{}", rest.display()),
            Err(_) => self.relative(path).display().to_string(),
        }
    }

    /// The path that a [`portable`](Self::portable) name stands for here.
    pub fn locate(&self, name: &str) -> PathBuf {
        match name.strip_prefix(OUT_DIR_PREFIX) {
            Some(rest) => self.out_dir.join(rest),
            None => self.folder.join(name),
        }
    }
}
