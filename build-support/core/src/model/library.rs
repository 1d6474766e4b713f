//! The files of CUDA's libraries, as the linker and the loader meet them.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use super::libraries::{RUNTIME, base_name, soname_major};
use super::{Abi, Driver, LibraryOrigin, Release, SearchStep};

/// One file of a library.
#[derive(Clone, Debug)]
pub struct Library {
    /// The name that `-l` takes, such as `cudart` or `cublas_static`.
    pub name: String,
    pub path: PathBuf,
    pub origin: LibraryOrigin,
    /// Whether the program will load it, rather than contain it.
    pub shared: bool,
    /// On Windows, the name of the DLL.
    pub soname: Option<String>,
    /// The file to load, if it is at hand: on Windows a DLL, and elsewhere the library itself.
    pub loadable: Option<PathBuf>,
    /// Whether it is a toolkit's stand-in for linking, which must never be loaded.
    pub is_stub: bool,
    pub needed: Vec<String>,
    /// The processors and systems that it has code for. An archive's members may differ.
    pub abis: BTreeSet<Abi>,
    pub exports: BTreeSet<String>,
    /// The release of a runtime, if it could be read from the file. `None` for other libraries.
    pub release: Option<Release>,
}

impl Library {
    /// The number in a soname such as `libcublas.so.12`.
    pub fn soname_major(&self) -> Option<u32> {
        soname_major(self.soname.as_deref()?)
    }

    pub fn is_for_windows(&self) -> bool {
        self.abis.iter().any(|abi| abi.windows)
    }

    pub fn base_name(&self) -> &str {
        base_name(&self.name)
    }

    /// Which runtime it is, if it is one whose release could be read.
    pub fn runtime_choice(&self) -> Option<RuntimeChoice> {
        Some(RuntimeChoice {
            release: self.release?,
            shared: self.shared,
        })
    }

    /// A sentence that gives its release, its path and how it was chosen.
    pub fn evidence(&self) -> String {
        let what = if self.name == RUNTIME {
            "runtime"
        } else {
            "library"
        };
        let release = self.release.map(|release| format!(" (CUDA {release})"));
        let (path, release) = (self.path.display(), release.unwrap_or_default());
        format!("the {what} is {path}{release}, {}", self.origin)
    }
}

/// One library of the final binary.
#[derive(Clone, Debug)]
pub struct LinkedLibrary {
    /// The file that the linker takes.
    pub linker: Library,
    /// The file that the loader would take when the program is started, where that is another one.
    pub loader: Option<Library>,
}

impl From<Library> for LinkedLibrary {
    fn from(linker: Library) -> Self {
        Self {
            linker,
            loader: None,
        }
    }
}

/// Why a search gave no library to link.
#[derive(Debug)]
pub enum NoLibrary {
    /// The name is not one that `-l` would accept.
    InvalidName,
    NotFound {
        searched: Vec<PathBuf>,
    },
    /// The error completes a sentence about the file.
    Unreadable(PathBuf, anyhow::Error),
}

/// Which runtime some code gets. It displays as `static 13.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuntimeChoice {
    pub release: Release,
    pub shared: bool,
}

impl RuntimeChoice {
    /// Parses the text that `Display` writes, such as `static 13.0`.
    pub fn parse(text: &str) -> Option<Self> {
        let (linkage, release) = text.split_once(' ')?;
        Some(Self {
            release: Release::parse(release).ok()?,
            shared: linkage == "shared",
        })
    }

    pub fn linkage(self) -> &'static str {
        if self.shared { "shared" } else { "static" }
    }
}

impl fmt::Display for RuntimeChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.linkage(), self.release)
    }
}

/// A file that the loader would take in place of the real library of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Substitute {
    pub kind: SubstituteKind,
    pub soname: String,
    pub path: PathBuf,
    pub step: SearchStep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SubstituteKind {
    /// A toolkit's stand-in for linking, on which every call fails.
    Stub,
    /// A newer driver library, from a forward-compatibility package, with its version if that is known.
    Compat(Option<Driver>),
}
