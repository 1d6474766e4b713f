//! Whether the Cargo that runs this script is offline. It does not pass that on to build scripts.

use std::fs;
use std::path::PathBuf;

use cudalock_core::install::offline::CargoCall;
use cudalock_core::system::{Env, process};

/// The option, variable or file that says so. Only Linux tells a parent's arguments and folder.
pub fn setting(env: &Env) -> Option<String> {
    let cargo = PathBuf::from(format!("/proc/{}", process::parent_id()));
    let arguments = fs::read(cargo.join("cmdline")).unwrap_or_default();
    let arguments = String::from_utf8_lossy(&arguments);
    let folder = fs::read_link(cargo.join("cwd")).unwrap_or_else(|_| env.cwd().to_owned());
    let call = CargoCall {
        arguments: arguments.split('\0').collect(),
        folder: &folder,
        variable: env.untracked("CARGO_NET_OFFLINE"),
        home: env.untracked("CARGO_HOME"),
    };
    call.offline_setting()
}
