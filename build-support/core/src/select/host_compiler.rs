//! Choosing a host compiler that the toolkit supports.

use crate::model::{
    CompilerFamily, Finding, HostCompiler, HostCompilerFault, Platform, Setting, Toolkit,
};
use crate::rules::host_compiler::{host_compiler_replaced, unsupported_host_compiler};

/// Why a compiler is the one to try first.
#[derive(Clone, Debug)]
pub enum Preference {
    /// It was named for CUDA: it is used, or it is an error.
    ForCuda(Setting),
    /// It was named for C++ in general, in `CXX`: another takes its place if nvcc cannot use it.
    ForCxx(Setting),
    Default,
}

impl Preference {
    pub fn setting(&self) -> Option<&Setting> {
        match self {
            Self::ForCuda(setting) | Self::ForCxx(setting) => Some(setting),
            Self::Default => None,
        }
    }
}

/// What a host compiler has to fit.
pub struct HostCompilerNeeds<'a> {
    pub toolkit: &'a Toolkit,
    pub platform: &'a Platform,
    /// Whether the user allows a compiler that is newer than the toolkit accepts.
    pub allows_too_new: bool,
}

impl HostCompilerNeeds<'_> {
    /// Returns the compiler if nvcc takes its kind, it builds for the target's processor, and it is
    /// not too new for the toolkit.
    pub fn accept(&self, compiler: HostCompiler) -> Result<HostCompiler, HostCompilerFault> {
        if self.platform.build_machine.contains("-windows")
            && compiler.family != CompilerFamily::Msvc
        {
            return Err(HostCompilerFault::NotMsvc(compiler.path));
        }
        if let Some(cpu) = compiler.cpu.filter(|&cpu| Some(cpu) != self.platform.cpu()) {
            return Err(HostCompilerFault::OtherCpu {
                compiler: Box::new(compiler),
                cpu,
                target: self.platform.target.clone(),
            });
        }
        match self.toolkit.host_compiler_limits.newest(compiler.family) {
            Some(newest) if compiler.version > newest && !self.allows_too_new => {
                Err(HostCompilerFault::TooNew {
                    compiler: Box::new(compiler),
                    toolkit: self.toolkit.release,
                    newest,
                })
            }
            _ => Ok(compiler),
        }
    }

    /// The preferred compiler, or else the first of `others` that fits, with a note that says why.
    /// `others` is not advanced unless the preferred one fails.
    pub fn choose(
        &self,
        preference: &Preference,
        preferred: Result<HostCompiler, HostCompilerFault>,
        others: impl IntoIterator<Item = HostCompiler>,
    ) -> Result<(HostCompiler, Option<Finding>), Finding> {
        let fault = match preferred.and_then(|compiler| self.accept(compiler)) {
            Ok(compiler) => return Ok((compiler, None)),
            Err(fault) => fault,
        };
        let setting = preference.setting();
        match others.into_iter().find_map(|other| self.accept(other).ok()) {
            Some(other) if !matches!(preference, Preference::ForCuda(_)) => {
                let note = host_compiler_replaced(&fault, setting, &other);
                Ok((other, Some(note)))
            }
            other => Err(unsupported_host_compiler(
                &fault,
                setting,
                other.as_ref(),
                self.toolkit,
                self.platform,
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::toolkit;

    fn gcc(version: u32) -> HostCompiler {
        HostCompiler {
            path: format!("/bin/g++-{version}").into(),
            family: CompilerFamily::Gcc,
            version,
            cpu: None,
            include_dirs: Vec::new(),
            identity: String::new(),
        }
    }

    /// The version that is chosen when gcc 15 is preferred and the toolkit takes 13, or the error.
    fn choose(
        preference: Preference,
        others: &[u32],
        allows_too_new: bool,
    ) -> Result<u32, Finding> {
        let needs = HostCompilerNeeds {
            toolkit: &toolkit("12.4"),
            platform: &Platform::native(),
            allows_too_new,
        };
        let chosen = needs.choose(&preference, Ok(gcc(15)), others.iter().copied().map(gcc));
        chosen.map(|(compiler, _)| compiler.version)
    }

    #[test]
    fn only_a_compiler_that_was_not_named_for_cuda_is_replaced() {
        let named = Setting::of_variable("ANY", "g++-15");
        assert_eq!(choose(Preference::Default, &[14, 13, 12], false), Ok(13));
        assert_eq!(
            choose(Preference::ForCxx(named.clone()), &[12], false),
            Ok(12)
        );
        let error = choose(Preference::ForCuda(named.clone()), &[12], false).unwrap_err();
        assert!(
            error.help_lines()[0].contains("CUDALOCK_CCBIN=/bin/g++-12"),
            "{error}"
        );
        assert_eq!(choose(Preference::ForCuda(named), &[12], true), Ok(15));
        let error = choose(Preference::Default, &[14], false).unwrap_err();
        assert_eq!(error.code(), "unsupported-host-compiler");
    }
}
