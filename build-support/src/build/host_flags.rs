//! The host compiler's flags: what `cc` picks in its CUDA mode, less what must not be forwarded.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};

use super::package::Package;
use super::{Config, quoting};
use crate::model::Release;
use crate::observe::Env;
use crate::observe::compiler::Family;

/// `CXXFLAGS` is written for C++ alone, and much of it breaks CUDA: with `-flto` two objects cannot be
/// linked, and `-march=native` pulls in headers that nvcc cannot parse. Only flags that decide which
/// code is seen, its ABI or its hardening go through.
const FORWARDED: [&str; 27] = [
    "-D",
    "-U",
    "-I",
    "-Wp,-D",
    "-Wp,-U",
    "-isystem",
    "-idirafter",
    "-isysroot",
    "--sysroot",
    "--target=",
    "--gcc-toolchain=",
    "-stdlib=",
    "-ffunction-sections",
    "-fdata-sections",
    "-fstack-protector",
    "-fstack-clash-protection",
    "-fcf-protection",
    "-fvisibility",
    "-fno-omit-frame-pointer",
    "-mbranch-protection",
    "-MD",
    "-MT",
    "-nologo",
    "-Brepro",
    "/D",
    "/I",
    "/Zc:",
];

/// Those of them whose value may be the next argument.
const WITH_VALUE: [&str; 7] = [
    "-D",
    "-U",
    "-I",
    "-isystem",
    "-idirafter",
    "-isysroot",
    "--sysroot",
];

pub struct HostFlags {
    /// As the host compiler takes them.
    pub plain: Vec<String>,
    /// What the host compiler needs in its environment, such as MSVC's `INCLUDE`.
    pub env: Vec<(OsString, OsString)>,
    pub left_out: Vec<String>,
}

/// A `cc::Build` for this platform that prints nothing, and whose result is the same in every profile.
pub fn cc_build(config: &Config, package: &Package) -> cc::Build {
    let mut build = cc::Build::new();
    build
        .target(&config.platform.target)
        .host(&config.platform.host)
        .out_dir(&package.out_dir);
    build
        .opt_level(3)
        .debug(false)
        .pic(true)
        .inherit_rustflags(false)
        .inherit_trim_paths(false);
    build
        .cargo_metadata(false)
        .cargo_warnings(false)
        .cargo_output(false)
        .emit_rerun_if_env_changed(false);
    build
}

fn variables(tool: &cc::Tool) -> Vec<(OsString, OsString)> {
    let owned = |(name, value): (&OsStr, &OsStr)| (name.to_owned(), value.to_owned());
    tool.get_envs().map(owned).collect()
}

impl HostFlags {
    pub fn of(env: &Env, config: &Config, package: &Package) -> Result<Self> {
        let mut given = Vec::new();
        for kind in ["CXXFLAGS", "CPPFLAGS"] {
            for name in config.platform.cc_variables(kind) {
                given.extend(env.raw(&name).map(|it| it.to_string_lossy()));
            }
        }
        if given.is_empty() && config.compiler.family == Family::Gcc {
            // This is all that cc would give, after running the compiler once more to learn its family.
            return Ok(Self {
                plain: vec![
                    "-ffunction-sections".to_owned(),
                    "-fdata-sections".to_owned(),
                ],
                env: Vec::new(),
                left_out: Vec::new(),
            });
        }
        let mut build = cc_build(config, package);
        let tool = build
            .cuda(true)
            .compiler(&config.compiler.path)
            .try_get_compiler();
        let tool = tool.context("the `cc` crate cannot set up the host compiler")?;

        let mut flags = Self {
            plain: Vec::new(),
            env: variables(&tool),
            left_out: Vec::new(),
        };
        if config.compiler.family == Family::Msvc {
            // cc sets up MSVC's variables only for a compiler that it found by itself.
            let installed = cc::windows_registry::find_tool(&config.platform.target, "cl.exe");
            let installed = installed.filter(|it| it.path() == config.compiler.path);
            flags
                .env
                .extend(installed.as_ref().map_or(Vec::new(), variables));
            if config.release() >= Release::new(13, 2) {
                // From here on CUB and Thrust refuse the traditional preprocessor.
                flags.plain.push("/Zc:preprocessor".to_owned());
            }
        }
        let args = tool
            .args()
            .iter()
            .map(|it| it.to_string_lossy().into_owned());
        let mut args = args.filter(|it| it != "-Xcompiler");
        while let Some(arg) = args.next() {
            // To gcc, `-MD` asks for a list of headers.
            let is_msvc_only = arg.starts_with(['/']) || arg.starts_with("-M");
            if WITH_VALUE.contains(&arg.as_str()) {
                flags.plain.extend([arg].into_iter().chain(args.next()));
            } else if FORWARDED.iter().any(|it| arg.starts_with(it))
                && (!is_msvc_only || config.platform.is_windows())
            {
                flags.plain.push(arg);
            } else if given
                .iter()
                .any(|it| it.split_whitespace().any(|word| word == arg))
            {
                flags.left_out.push(arg);
            }
        }
        Ok(flags)
    }

    /// As nvcc takes them.
    pub fn for_nvcc(&self) -> Vec<String> {
        quoting::all_for_host_compiler(&self.plain)
    }
}
