//! `unsupported-host-compiler`: nvcc cannot use the preferred C++ compiler.

use crate::model::{
    Code, Finding, HostCompiler, HostCompilerFault, Invocation, Platform, Remedy, Setting, Step,
    Toolkit,
};
use crate::settings;

/// The error for a preferred host compiler that has `fault`. `setting` is what named it, and
/// `usable` is another compiler that would work.
pub fn unsupported_host_compiler(
    fault: &HostCompilerFault,
    setting: Option<&Setting>,
    usable: Option<&HostCompiler>,
    toolkit: &Toolkit,
    platform: &Platform,
) -> Finding {
    let remedy = match usable {
        Some(other) => Remedy::new(format!("use {other}: "))
            .step(Step::Set(settings::CCBIN, other.path.clone().into()))
            .certain(),
        None if platform.is_windows() => "install Visual Studio's C++ build tools".into(),
        None => {
            let mut package = "g++".to_owned();
            if !matches!(fault, HostCompilerFault::NoDefault { .. })
                && let Some(version) = toolkit.host_compiler_limits.gcc
            {
                package += &format!("-{version}");
            }
            if platform.is_cross() {
                package += &format!("-{}", platform.gnu_triple().replace('_', "-"));
            }
            Remedy::new("install one, as with ")
                .example(Invocation::new("sudo").args(["apt", "install", &package]))
                .words(", or name one in `CUDALOCK_CCBIN`")
        }
    };
    let message = format!("nvcc needs a C++ compiler for host code, and {fault}");
    Finding::error(Code::UnsupportedHostCompiler, message)
        .with_notes(setting.map(named_by))
        .note(format!(
            "nvcc {} is {}",
            toolkit.release,
            toolkit.nvcc.display()
        ))
        .help(remedy)
}

/// A note that `used` takes the place of the preferred compiler, which has `fault`.
pub fn host_compiler_replaced(
    fault: &HostCompilerFault,
    setting: Option<&Setting>,
    used: &HostCompiler,
) -> Finding {
    let message = format!("using {used} for host code, because {fault}");
    Finding::remark(Code::Choice, message).with_notes(setting.map(named_by))
}

fn named_by(setting: &Setting) -> String {
    format!("it comes from {setting}")
}
