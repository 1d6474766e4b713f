//! Choosing a host compiler that the toolkit supports.

use std::path::{Path, PathBuf};

use super::Context;
use crate::build::outcome::Findings;
use crate::judge::toolkit::refuses;
use crate::model::{Code, Finding, text};
use crate::observe::Setting;
use crate::observe::compiler::{self, Compiler, Probe};
use crate::observe::toolkit::Toolkit;

/// The compiler to try first.
pub(super) enum Preferred {
    /// Named for CUDA: it is used or it is an error.
    ForCuda(PathBuf, Setting),
    /// Named for C++ in general, in `CXX`: another takes its place if nvcc cannot use it.
    ForCxx(PathBuf, Setting),
    Default(Option<PathBuf>),
}

impl Preferred {
    pub(super) fn path(&self) -> Option<&Path> {
        match self {
            Self::ForCuda(path, _) | Self::ForCxx(path, _) => Some(path),
            Self::Default(path) => path.as_deref(),
        }
    }
}

pub(super) fn preferred(context: &Context) -> Result<Preferred, Finding> {
    let env = context.env;
    let locate = |setting: &Setting| {
        compiler::named_by(env, setting).map_err(|reason| {
            setting
                .refuse(Code::UnsupportedHostCompiler, reason)
                .help("name a C++ compiler, such as `g++-12` or its path")
        })
    };
    if let Some(setting) = context.settings.ccbin.clone() {
        return Ok(Preferred::ForCuda(locate(&setting)?, setting));
    }
    let variables = context.platform.cc_variables("CXX");
    match variables.iter().find_map(|name| env.setting(name)) {
        Some(setting) => Ok(Preferred::ForCxx(locate(&setting)?, setting)),
        None => Ok(Preferred::Default(compiler::default(env, context.platform))),
    }
}

/// `probe` is that of the preferred compiler.
pub(super) fn choose(
    context: &Context,
    preferred: Preferred,
    probe: Option<Probe>,
    toolkit: &Toolkit,
    findings: &mut Findings,
) -> Result<Compiler, Finding> {
    let Context {
        env,
        settings,
        platform,
        ..
    } = context;
    let unchecked = findings.policy.allows(Code::UnsupportedHostCompiler)
        || settings.flags.has(&[
            "-allow-unsupported-compiler",
            "--allow-unsupported-compiler",
        ]);
    let examine = |probe: Probe| {
        let compiler = probe.finish(settings.timeout)?;
        let other_cpu = compiler.cpu.filter(|cpu| *cpu != platform.cpu());
        let other_cpu =
            other_cpu.map(|cpu| format!("builds for {cpu}, not for {}", platform.target));
        match other_cpu.or_else(|| refuses(toolkit, &compiler).filter(|_| !unchecked)) {
            Some(reason) => Err(format!("{compiler} {reason}")),
            None => Ok(compiler),
        }
    };
    let problem = match probe.map(examine) {
        Some(Ok(compiler)) => return Ok(compiler),
        Some(Err(problem)) => problem,
        None => format!("there is no default C++ compiler for {}", platform.target),
    };
    let other = compiler::alternatives(env, platform)
        .iter()
        .find_map(|path| examine(Probe::start(env, path)).ok());
    let named = match &preferred {
        Preferred::ForCuda(_, setting) | Preferred::ForCxx(_, setting) => {
            Some(format!("it comes from {setting}"))
        }
        Preferred::Default(_) => None,
    };

    let remedy = match other {
        Some(other) if !matches!(preferred, Preferred::ForCuda(..)) => {
            let message = format!("using {other} for host code, because {problem}");
            findings.add([Finding::remark(Code::Choice, message).with_notes(named)]);
            return Ok(other);
        }
        Some(other) => format!(
            "use {other}: `export CUDALOCK_CCBIN={}`",
            text::shell_word(other.path.display())
        ),
        None if platform.is_windows() => "install Visual Studio's C++ build tools".to_owned(),
        None => {
            let version = toolkit
                .host_limits
                .gcc
                .map(|it| format!("-{it}"))
                .filter(|_| preferred.path().is_some());
            let cross = platform
                .is_cross()
                .then(|| format!("-{}", platform.gnu_triple().replace('_', "-")));
            let package = format!(
                "g++{}{}",
                version.unwrap_or_default(),
                cross.unwrap_or_default()
            );
            format!(
                "install one, as with `sudo apt install {package}`, or name one in `CUDALOCK_CCBIN`"
            )
        }
    };
    Err(Finding::error(
        Code::UnsupportedHostCompiler,
        format!("nvcc needs a C++ compiler for host code, and {problem}"),
    )
    .with_notes(named)
    .note(format!(
        "nvcc {} is {}",
        toolkit.release,
        toolkit.nvcc.display()
    ))
    .help(remedy))
}
