//! The system that the code is built for, as Cargo describes it.

use std::path::Path;

use object::Architecture;

use super::Env;
use crate::read::symbols::Abi;

#[derive(Clone, Debug)]
pub struct Platform {
    pub target: String,
    pub host: String,
    /// Whether the C runtime is linked statically.
    pub crt_static: bool,
}

impl Platform {
    /// Outside a build script, this machine.
    pub fn of(env: &Env) -> Self {
        let get = |name| Some(env.untracked(name)?.to_string_lossy().into_owned());
        // `HOST` and `TARGET` mean other things to other tools.
        let from_cargo = |name| get("OUT_DIR").and(get(name));
        let system = if cfg!(windows) {
            "pc-windows-msvc"
        } else {
            "unknown-linux-gnu"
        };
        let host = from_cargo("HOST").unwrap_or(format!("{}-{system}", std::env::consts::ARCH));
        let features = get("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
        Self {
            target: from_cargo("TARGET").unwrap_or(host.clone()),
            host,
            crt_static: features.split(',').any(|feature| feature == "crt-static"),
        }
    }

    /// The version of this machine's glibc, where that is what the code is built against.
    pub fn glibc(&self) -> Option<(u32, u32)> {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if !self.is_cross() {
            // SAFETY: glibc returns a C string that lasts as long as the process.
            let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
            let (major, minor) = version.to_str().ok()?.split_once('.')?;
            return Some((
                major.parse().ok()?,
                crate::model::text::leading_number(minor)?,
            ));
        }
        None
    }

    /// Such as `x86_64`.
    pub fn cpu(&self) -> &str {
        self.target.split('-').next().unwrap_or_default()
    }

    pub fn is_windows(&self) -> bool {
        self.target.contains("-windows")
    }

    /// Whether the code will run on another kind of machine, so that this one's GPUs say nothing.
    pub fn is_cross(&self) -> bool {
        self.host.split('-').next() != Some(self.cpu())
            || self.host.contains("-windows") != self.is_windows()
    }

    pub fn abi(&self) -> Abi {
        let cpu = match self.cpu() {
            "x86_64" => Architecture::X86_64,
            "aarch64" => Architecture::Aarch64,
            "powerpc64le" => Architecture::PowerPc64,
            _ => Architecture::Unknown,
        };
        Abi {
            cpu,
            windows: self.is_windows(),
        }
    }

    /// Debian's name for it, as in `/usr/lib/x86_64-linux-gnu` and `aarch64-linux-gnu-g++`.
    pub fn gnu_triple(&self) -> String {
        format!("{}-linux-gnu", self.cpu())
    }

    /// NVIDIA's names for it, as in `targets/x86_64-linux`.
    pub fn toolkit_targets(&self) -> Vec<String> {
        match self.cpu() {
            "aarch64" => vec!["sbsa-linux".to_owned(), "aarch64-linux".to_owned()],
            "powerpc64le" => vec!["ppc64le-linux".to_owned()],
            cpu => vec![format!("{cpu}-linux")],
        }
    }

    /// The variables that `cc` reads for a tool such as `CXX`, strongest first.
    pub fn cc_variables(&self, tool: &str) -> [String; 4] {
        let kind = if self.host == self.target {
            "HOST"
        } else {
            "TARGET"
        };
        [
            format!("{tool}_{}", self.target),
            format!("{tool}_{}", self.target.replace(['-', '.'], "_")),
            format!("{kind}_{tool}"),
            tool.to_owned(),
        ]
    }
}

/// The folder of Cargo's profile, such as `target/debug`, that a build script's `OUT_DIR` is in.
pub fn profile_folder(out_dir: &Path) -> Option<&Path> {
    out_dir
        .ancestors()
        .take(5)
        .find(|it| it.ends_with("build"))?
        .parent()
}
