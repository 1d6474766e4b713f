//! What the build scripts of direct dependencies have said, which Cargo passes on as `DEP_<LINKS>_<KEY>`.

use std::ffi::OsStr;
use std::path::PathBuf;

use cudalock_core::model::RuntimeChoice;
use cudalock_core::system::Env;

/// For each dependency that asks for a runtime, the value of its `links` key and that runtime.
pub fn runtimes(env: &Env) -> Vec<(String, RuntimeChoice)> {
    values(env, "_CUDA_RUNTIME")
        .filter_map(|(links, value)| {
            Some((links.to_lowercase(), RuntimeChoice::parse(value.to_str()?)?))
        })
        .collect()
}

/// The folders of the shared libraries that the dependencies link.
pub fn run_path(env: &Env) -> Vec<PathBuf> {
    values(env, "_CUDA_RUN_PATH")
        .flat_map(|(_, list)| std::env::split_paths(list))
        .collect()
}

/// The `<LINKS>` part and the value of each variable named `DEP_<LINKS><suffix>`.
fn values<'a>(env: &'a Env, suffix: &'a str) -> impl Iterator<Item = (&'a str, &'a OsStr)> {
    env.names().filter_map(move |name| {
        let links = name.strip_prefix("DEP_")?.strip_suffix(suffix)?;
        Some((links, env.untracked(name)?))
    })
}
