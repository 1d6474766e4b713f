//! The choices of a build, for a script to read.

use std::path::{Path, PathBuf};

use super::choose::Linked;
use super::quoting;
use super::settings::Settings;
use crate::judge::launch::KnownDriver;
use crate::model::{Release, Targets};
use crate::observe::compiler::Compiler;
use crate::observe::gpu::Machine;
use crate::observe::library::RUNTIME;
use crate::observe::toolkit::Toolkit;
use crate::observe::{Platform, files};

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

    /// The compute capabilities of this machine's GPUs, as nvcc numbers them: `86`. There are none in a
    /// cross build, or where the targets are `portable`.
    pub fn gpus(&self) -> Vec<u32> {
        let gpus = self.machine.gpus.iter();
        gpus.map(|gpu| gpu.capability.number()).collect()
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

    /// nvcc looks for itself in the folder of the target, which a native toolkit lacks.
    pub(crate) fn target_directory_flag(&self) -> Option<String> {
        let targets = self.toolkit.root.join("targets");
        let names = self.platform.toolkit_targets();
        let has_target = names.iter().any(|it| targets.join(it).is_dir());
        let own = files::list(&targets).into_iter().find(|_| !has_target)?;
        Some(format!("--target-directory={}", files::name(&own)))
    }

    /// The flags that show nvcc the headers of libraries that were found outside its own folders.
    ///
    /// As system folders they come last, so another release's `cuda_runtime.h` there does no harm.
    pub(crate) fn library_header_flags(&self) -> Vec<String> {
        let searched = [&self.toolkit.own_includes[..], &self.compiler.include_dirs].concat();
        let searched = files::existing_folders(searched);
        let others = self.libraries.iter().filter(|it| it.linker.name != RUNTIME);
        let mut folders =
            files::existing_folders(others.filter_map(|it| it.linker.header_folder()));
        folders.retain(|it| !searched.contains(it));
        let option = if self.platform.is_windows() {
            "-I"
        } else {
            "-isystem"
        };
        let mut flags = Vec::new();
        for folder in folders {
            flags.extend(quoting::for_host_compiler(&format!(
                "{option}{}",
                folder.display()
            )));
        }
        flags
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
