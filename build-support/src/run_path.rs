//! A run-time path to the shared libraries that were verified.

use std::path::PathBuf;

use cudalock_core::model::Findings;
use cudalock_core::options::Purpose;

use crate::builder::Build;
use crate::cargo::{Script, dependencies, output};

/// Gives this package's binaries a run-time path to the shared CUDA libraries that were verified, so
/// that they start outside Cargo with no `LD_LIBRARY_PATH`.
///
/// Call it last in the build script of the final crate: a path cannot be handed on from a dependency.
/// It covers what this script compiled, and what its direct dependencies with a `links` key did. With
/// neither, it takes the runtime that `CUDALOCK_CUDART=shared` would. A static runtime needs no path.
///
/// The paths are this machine's, so leave it out of binaries that you ship.
pub fn embed_runtime_path() {
    let script = Script::capture();
    let env = &script.env;
    let mut folders = [output::run_path(), dependencies::run_path(env)].concat();
    let knows_runtime = !output::runtimes().is_empty() || !dependencies::runtimes(env).is_empty();
    if folders.is_empty() && !knows_runtime {
        if !script.compiles_nothing() {
            folders.extend(default_runtime_folder(&script));
        }
        output::rerun_lines(&script);
    }
    output::embed_run_path(&script, &folders);
}

/// The folder of the shared runtime that a build would choose. `None` if a build would fail, in which
/// case no path is needed.
fn default_runtime_folder(script: &Script) -> Option<PathBuf> {
    let mut build = Build::new();
    build.cudart("shared").archs("portable");
    let selection = script
        .resolve(&build.options, Purpose::Objects, &mut Findings::default())
        .ok()?;
    let runtime = selection.runtime().filter(|file| file.shared)?;
    Some(runtime.path.parent()?.to_owned())
}
