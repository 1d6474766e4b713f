//! The choices of a build, for a script to read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cudalock_core::home::{self, Home, Sources};
use cudalock_core::selection::Selection;
use cudalock_core::system::Env;

use crate::cargo::{Script, output};
use crate::error::Error;
use crate::release::Release;
use crate::targets::Targets;

/// The toolkit, runtime and targets that a build uses. [`Build::resolve`](crate::Build::resolve)
/// gives it with nothing compiled.
#[derive(Clone)]
pub struct Config {
    pub(crate) selection: Selection,
    targets: Targets,
}

impl Config {
    pub(crate) fn new(selection: Selection) -> Self {
        let targets = Targets(selection.targets.clone());
        Self { selection, targets }
    }

    /// The toolkit's release.
    pub fn release(&self) -> Release {
        Release(self.selection.toolkit.release)
    }

    /// The compiler.
    pub fn nvcc(&self) -> &Path {
        &self.selection.toolkit.nvcc
    }

    /// The C++ compiler that nvcc is given for host code.
    pub fn host_compiler(&self) -> &Path {
        &self.selection.host_compiler.path
    }

    /// The targets.
    pub fn archs(&self) -> &Targets {
        &self.targets
    }

    /// The compute capabilities of this machine's GPUs, as nvcc numbers them: `86`. There are none in a
    /// cross build, or where the targets are `portable`.
    pub fn gpus(&self) -> Vec<u32> {
        let gpus = self.selection.fleet.gpus.iter();
        gpus.map(|gpu| gpu.capability.number()).collect()
    }

    /// The targets as nvcc's flags, each like `-gencode=arch=compute_80,code=sm_80`.
    pub fn gencode_flags(&self) -> Vec<String> {
        self.selection.targets.gencode_flags()
    }

    /// The toolkit's top folder, which other tools call `CUDA_HOME`.
    pub fn root(&self) -> &Path {
        &self.selection.toolkit.root
    }

    /// The toolkit's folders of headers.
    pub fn include_dirs(&self) -> &[PathBuf] {
        &self.selection.toolkit.include_dirs
    }

    /// The toolkit's folders of libraries, without its stubs.
    pub fn lib_dirs(&self) -> &[PathBuf] {
        &self.selection.toolkit.lib_dirs
    }

    /// The libcudart that is linked. There is none for modules, or after `.cudart("none")`.
    pub fn cudart(&self) -> Option<&Path> {
        Some(&self.selection.runtime()?.path)
    }

    /// The release of [`cudart`](Self::cudart), read from its code.
    pub fn cudart_release(&self) -> Option<Release> {
        self.selection.runtime()?.release.map(Release)
    }

    /// The variables that make a child process build with these choices, as under `cudalock run`.
    ///
    /// They name a CUDA home in the usual layout, which this makes below `CUDALOCK_HOME`, or else in
    /// `OUT_DIR`. If neither can be written, this prints the reason and ends the build script.
    ///
    /// ```no_run
    /// let config = cudalock::Build::new().resolve().unwrap_or_else(|error| error.exit());
    /// std::process::Command::new("make").envs(config.env()).status().unwrap();
    /// ```
    pub fn env(&self) -> Vec<(String, OsString)> {
        self.pairs_of_home(|home, env| home.variables(env))
    }

    /// The values for CMake's `-D` that make it build with these choices, and position-independent
    /// code. They name the same home as [`env`](Self::env), and fail in the same way.
    ///
    /// Give what CMake made to [`verify_and_link_runtime`](Self::verify_and_link_runtime).
    pub fn cmake_defines(&self) -> Vec<(String, OsString)> {
        self.pairs_of_home(|home, _| home.cmake_defines())
    }

    fn pairs_of_home(
        &self,
        pairs: fn(&Home, &Env) -> Vec<(&'static str, OsString)>,
    ) -> Vec<(String, OsString)> {
        let (script, selection) = (Script::capture(), &self.selection);
        let env = &script.env;
        let sources = Sources::gather(env, selection, &[]);
        let assemble = |homes: PathBuf| Home::assemble(env, selection, &sources, &homes);
        // A sandboxed build may write nowhere else.
        let home = home::folder(env).and_then(assemble).or_else(|error| {
            let package = script.package().map_err(|_| error)?;
            assemble(package.out_dir.join("cudalock").join("homes"))
        });
        let home = home.unwrap_or_else(|finding| {
            let findings = vec![finding];
            output::record_failure(&script, &findings);
            Error::new(findings).exit()
        });
        let owned = |(name, value): (&str, _)| (name.to_owned(), value);
        pairs(&home, env).into_iter().map(owned).collect()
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
