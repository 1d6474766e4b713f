//! The choices of a build, for a script to read.

use std::path::{Path, PathBuf};

use super::choose::Linked;
use super::settings::Settings;
use crate::judge::launch::KnownDriver;
use crate::model::{Release, Targets};
use crate::observe::Platform;
use crate::observe::compiler::Compiler;
use crate::observe::gpu::Machine;
use crate::observe::library::RUNTIME;
use crate::observe::toolkit::Toolkit;

/// The toolkit, runtime and targets that a build uses. [`Build::resolve`](crate::Build::resolve)
/// gives it with nothing compiled.
#[derive(Clone)]
pub struct Config {
    pub(crate) toolkit: Toolkit,
    /// How the toolkit was found.
    pub(crate) origin: String,
    pub(crate) compiler: Compiler,
    pub(crate) libraries: Vec<Linked>,
    pub(crate) targets: Targets,
    pub(crate) machine: Machine,
    pub(crate) driver: Option<KnownDriver>,
    pub(crate) platform: Platform,
    pub(crate) settings: Settings,
}

impl Config {
    /// The toolkit's release.
    pub fn release(&self) -> Release {
        self.toolkit.release
    }

    /// The compiler.
    pub fn nvcc(&self) -> &Path {
        &self.toolkit.nvcc
    }

    /// The C++ compiler that nvcc is given for host code.
    pub fn host_compiler(&self) -> &Path {
        &self.compiler.path
    }

    /// The targets.
    pub fn archs(&self) -> &Targets {
        &self.targets
    }

    /// The targets as nvcc's flags, each like `-gencode=arch=compute_80,code=sm_80`.
    pub fn gencode_flags(&self) -> Vec<String> {
        self.targets.gencode_flags()
    }

    /// The toolkit's top folder, which other tools call `CUDA_HOME`.
    pub fn root(&self) -> &Path {
        &self.toolkit.root
    }

    /// The toolkit's folders of headers.
    pub fn include_dirs(&self) -> &[PathBuf] {
        &self.toolkit.include_dirs
    }

    /// The toolkit's folders of libraries, without its stubs.
    pub fn lib_dirs(&self) -> &[PathBuf] {
        &self.toolkit.lib_dirs
    }

    /// The libcudart that is linked. There is none for modules, or after `.cudart("none")`.
    pub fn cudart(&self) -> Option<&Path> {
        Some(&self.runtime()?.linker.path)
    }

    /// The release of [`cudart`](Self::cudart), read from its code.
    pub fn cudart_release(&self) -> Option<Release> {
        self.runtime()?.linker.release
    }

    pub(crate) fn runtime(&self) -> Option<&Linked> {
        self.libraries.iter().find(|it| it.linker.name == RUNTIME)
    }
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config")
            .field("release", &format_args!("{}", self.release()))
            .field("nvcc", &self.nvcc())
            .field("host_compiler", &self.host_compiler())
            .field("cudart", &self.cudart())
            .field("archs", &format_args!("{}", self.targets))
            .field("gencode_flags", &self.gencode_flags())
            .finish_non_exhaustive()
    }
}
