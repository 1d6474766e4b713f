//! Device code that another tool compiled, against the targets of the build that verifies it.

use std::path::Path;

use super::driver::ModuleFacts;
use super::remedies::set_targets;
use crate::model::{Capability, Code, Finding, Level, Release, Targets, text};

pub struct Coverage<'a> {
    /// The first of the files that hold the code.
    pub path: &'a Path,
    pub nvcc: Release,
    /// The targets of the build.
    pub wanted: &'a Targets,
    /// Whether a setting or this machine's GPUs chose them.
    pub is_chosen: bool,
    /// The targets of all the fatbins together.
    pub held: &'a Targets,
    /// The fatbins that must each run by themselves.
    pub modules: &'a [ModuleFacts],
}

/// `no-kernel-image`, if the code does not run on a target of the build.
pub fn targets_left_out(code: &Coverage) -> Option<Finding> {
    let wanted = code.wanted;
    let left_out_by = |held: &Targets| {
        let mut gpus: Vec<Capability> = wanted.archs().map(|arch| arch.capability).collect();
        gpus.retain(|&gpu| held.fit_built_by(Some(code.nvcc), gpu).is_none());
        gpus.dedup();
        (!gpus.is_empty()).then(|| text::join(gpus, ";"))
    };
    let (level, part, held, gpus) = match left_out_by(code.held) {
        Some(_) if code.held.is_empty() => return None,
        Some(gpus) if code.is_chosen => (Level::Error, "", code.held, gpus),
        Some(gpus) => (Level::Warning, "", code.held, gpus),
        // Where only some fatbins lack a target, the code may pick its kernels by GPU.
        None => code.modules.iter().find_map(|module| {
            let gpus = left_out_by(&module.targets)?;
            Some((Level::Warning, "part of ", &module.targets, gpus))
        })?,
    };
    let message = format!(
        "{part}the device code that was verified cannot run on the targets {gpus} (error 209 at run time)"
    );
    let finding = Finding::new(Code::NoKernelImage, level, message)
        .about(code.path)
        .note(format!(
            "it was compiled for {held}, but the build is for {wanted}"
        ))
        .help(format!(
            "compile it with `{}`, which `Config::gencode_flags` gives",
            wanted.gencode_flags().join(" ")
        ))
        .help(set_targets(&held).after("or build for what it holds: "));
    Some(finding)
}
