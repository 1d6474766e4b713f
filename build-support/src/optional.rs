//! Optional sources: which of them are built, and the cfgs that tell the crate.

use cudalock_core::compile::Source;
use cudalock_core::fleet::targets::SupportedTargets;
use cudalock_core::model::{Code, Findings, Setting};
use cudalock_core::options::{Options, Role, read_settings};
use cudalock_core::selection::Selection;

use crate::cargo::Script;
use crate::cargo::output::{self, Directive};
use crate::identifiers;

/// Declares each cfg at once, so that a script which goes on after an error has declared them too.
pub fn declare_cfgs(options: &Options, findings: &mut Findings) {
    for source in &options.sources {
        let Role::Optional(cfg) = &source.role else {
            continue;
        };
        let fault = match () {
            () if !identifiers::is_identifier(cfg) => "is not an identifier",
            () if identifiers::is_keyword(cfg) => "is a keyword, and so not an identifier",
            () => {
                output::directives(vec![Directive::CheckCfg(cfg.clone())]);
                continue;
            }
        };
        let call = Setting::of_call("optional_file", source.path.to_string_lossy());
        let finding = call.refuse(Code::InvalidSetting, format!("its cfg `{cfg}` {fault}"));
        findings.push_unsuppressible(
            finding
                .help("use ASCII letters, digits and `_`, and no digit first, as in `has_hopper`"),
        );
    }
}

/// Takes out the optional sources that support none of the targets. Gives the cfgs that are to be set:
/// those that have a source, and have lost none.
pub fn leave_out_unsupported(
    script: &Script,
    options: &Options,
    selection: Option<&Selection>,
    sources: &mut Vec<Source>,
) -> Vec<Directive> {
    let has_target = |supported: &SupportedTargets| match selection {
        Some(selection) => selection
            .targets_within(supported, &mut Findings::default())
            .is_ok(),
        None => may_have_target(script, options, supported),
    };
    let mut lost = Vec::new();
    sources.retain(|source| {
        let limit = source.supported.as_ref();
        let unmet = limit.filter(|&limit| !source.conditions.is_empty() && !has_target(limit));
        if let Some(limit) = unmet {
            let (label, support) = (source.label(source.path.display()), &limit.support);
            let message = format!("leaving out {label}: no target is among {support}");
            output::log(&script.env, &message);
            lost.extend_from_slice(&source.conditions);
        }
        unmet.is_none()
    });
    let cfgs = sources.iter().flat_map(|source| &source.conditions);
    let kept = cfgs.filter(|cfg| !lost.contains(cfg));
    kept.cloned().map(Directive::Cfg).collect()
}

/// With no toolkit to ask, only a list of targets can rule a source out.
fn may_have_target(script: &Script, options: &Options, supported: &SupportedTargets) -> bool {
    let settings = read_settings(options, &script.env, &mut Findings::default());
    let requested = settings.ok().and_then(|settings| settings.requested);
    requested.is_none_or(|requested| {
        let list = requested.list;
        let is_supported = |arch| supported.support.adapt(arch).is_some();
        list.native || list.portable || list.all || list.targets.archs().any(is_supported)
    })
}
