//! Finding and probing host compilers.

use std::path::PathBuf;

use super::Context;
use crate::model::{Code, Finding, Findings, HostCompiler, HostCompilerFault, Toolkit};
use crate::probe::host_compiler::{self, HostCompilerProbe};
use crate::select::Settings;
use crate::select::host_compiler::{HostCompilerNeeds, Preference};

/// The host compiler to try first. Its probe runs in the background until `finish` is called.
pub struct PreferredCompiler<'a> {
    preference: Preference,
    pub path: Option<PathBuf>,
    probe: Option<HostCompilerProbe<'a>>,
}

impl<'a> PreferredCompiler<'a> {
    pub fn start(context: &Context<'a>, settings: &Settings) -> Result<Self, Finding> {
        let Context { env, platform, .. } = *context;
        let cxx_setting = || {
            platform
                .tool_variables("CXX")
                .iter()
                .find_map(|name| env.setting(name))
        };
        let preference = match &settings.ccbin {
            Some(setting) => Preference::ForCuda(setting.clone()),
            None => cxx_setting().map_or(Preference::Default, Preference::ForCxx),
        };
        match preference.setting() {
            Some(setting) => env.count_path_for(&setting.value),
            None => env.count(&["PATH"]),
        }
        let path = match preference.setting() {
            Some(setting) => Some(host_compiler::named_by(env, setting).map_err(|reason| {
                setting
                    .refuse(Code::UnsupportedHostCompiler, reason)
                    .help("name a C++ compiler, such as `g++-12` or its path")
            })?),
            None => host_compiler::default(env, platform),
        };
        Ok(Self {
            preference,
            probe: path
                .as_ref()
                .map(|path| HostCompilerProbe::start(env, path)),
            path,
        })
    }

    /// Chooses the host compiler to use with `toolkit`. If none will do, the error is added to
    /// `findings`.
    pub fn finish(
        self,
        context: &Context,
        settings: &Settings,
        toolkit: &Toolkit,
        findings: &mut Findings,
    ) -> Option<HostCompiler> {
        let Context { env, platform, .. } = *context;
        let preferred = match self.probe {
            Some(probe) => probe.finish(settings.timeout),
            None => Err(HostCompilerFault::NoDefault {
                target: platform.target.clone(),
            }),
        };
        // The iterator is lazy, so other compilers are looked for and run only if they are needed.
        let alternatives = std::iter::once_with(|| {
            env.count(&["PATH"]);
            host_compiler::alternatives(env, platform)
        })
        .flatten()
        .filter_map(|path| {
            HostCompilerProbe::start(env, &path)
                .finish(settings.timeout)
                .ok()
        });
        let needs = HostCompilerNeeds {
            toolkit,
            platform,
            allows_too_new: findings.policy.allows(Code::UnsupportedHostCompiler)
                || settings.flags.has(&["-allow-unsupported-compiler"]),
        };
        let (compiler, note) =
            findings.ok_or_record(needs.choose(&self.preference, preferred, alternatives))?;
        findings.add(note);
        Some(compiler)
    }
}
