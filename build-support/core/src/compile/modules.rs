//! PTX, cubins and fatbins, which a program hands to the driver itself.

use super::compiler::Compiler;
use super::module_kernels::{KernelReader, KernelsLeftOut, Module, ModuleFile, ptx_for_lowest};
use super::plan::Planner;
use super::scratch::Scratch;
use super::{HeldCode, Job, OutputKind};
use crate::formats::kernel_names;
use crate::model::{Arch, Code, Finding, Findings, Stop, Targets, order};

/// The module of each source, in their order.
pub fn modules(job: &Job, kind: OutputKind, findings: &mut Findings) -> Result<Vec<Module>, Stop> {
    let folder = Scratch::new(job.package.work_folder(job.name))?;
    let planner = Planner::new(job, &folder, &findings.policy)?;
    let compiler = Compiler::new(job, &folder)?;
    let reader = KernelReader {
        planner: &planner,
        compiler: &compiler,
    };
    // For each unit, the index of its source and its lowest target.
    let (mut units, mut owners) = (Vec::new(), Vec::new());
    // The sources whose PTX is for the lowest of several targets, with those targets.
    let mut narrowed = Vec::new();
    for (index, source) in job.sources.iter().enumerate() {
        let mut targets = job.targets_of(source, findings)?;
        if kind != OutputKind::Fatbin {
            // nvcc adds no plain PTX to a file that holds one target.
            targets = targets.without_implied_ptx();
        }
        let held = targets_for_kind(job, kind, &targets)?;
        findings.add(
            job.selection
                .judge_targets(&held, source.supported.as_ref()),
        );
        if kind == OutputKind::Ptx {
            for &target in &held.ptx {
                units.extend(findings.ok_or_record(reader.ptx_unit(source, target)));
                owners.push((index, target));
            }
            narrowed.extend((held.ptx != targets.virtuals()).then_some((index, targets)));
            continue;
        }
        if !held.sass.is_empty() {
            findings.add(job.selection.judge_driver());
        }
        units.extend(findings.ok_or_record(planner.unit(source, kind, &held)));
        owners.extend(held.archs().next().map(|lowest| (index, lowest)));
    }
    findings.stop_if_errors()?;
    let contents = compiler.compile_all(&units, findings)?;
    let release = (kind != OutputKind::Ptx).then_some(job.selection.toolkit.release);
    findings.add(HeldCode::judge_output(job, &contents, release, &[]));

    let mut modules = Vec::from_iter(job.sources.iter().map(|_| Module::default()));
    for ((index, target), bytes) in owners.into_iter().zip(contents) {
        modules[index].files.push(ModuleFile { target, bytes });
    }
    reader.read(job.sources, kind, &mut modules, findings)?;
    // Finding out what is left out takes a compile for each other target.
    if !findings.policy.allows(Code::Choice) {
        findings.add(report_narrowed(job, &reader, &modules, &narrowed));
    }
    Ok(modules)
}

/// The part of `targets` that the files of one source hold.
fn targets_for_kind(job: &Job, kind: OutputKind, targets: &Targets) -> Result<Targets, Finding> {
    let mut held = Targets::default();
    match (kind, &Vec::from_iter(targets.archs())[..]) {
        (OutputKind::Ptx, _) if job.options.ptx_per_target => held.ptx = targets.virtuals(),
        (OutputKind::Ptx, _) => held.ptx.extend(targets.virtuals().first()),
        (OutputKind::Cubin, &[only]) => {
            held.add_sass(only, targets.virtuals_of(only).pop().unwrap_or(only));
        }
        (OutputKind::Cubin, _) => {
            let message =
                format!("a cubin holds exactly one target, but the targets are {targets}");
            return Err(Finding::error(Code::UnsupportedArch, message).help(
                "name one target in `CUDALOCK_ARCHS`, or use `compile_fatbin`, which holds them all",
            ));
        }
        _ => held.clone_from(targets),
    }
    Ok(held)
}

/// One warning for each list of targets that PTX was narrowed from, with the kernels that this loses.
fn report_narrowed(
    job: &Job,
    reader: &KernelReader,
    modules: &[Module],
    narrowed: &[(usize, Targets)],
) -> Vec<Finding> {
    let mut others = Vec::new();
    for (index, targets) in narrowed {
        let higher = targets.virtuals().into_iter().skip(1);
        others.extend(higher.map(|target| (&job.sources[*index], target)));
    }
    let mut found = reader.symbols_for(&others).into_iter();

    let mut lists: Vec<(&Targets, Arch, Vec<KernelsLeftOut>)> = Vec::new();
    for (index, targets) in narrowed {
        let (source, module) = (&job.sources[*index], &modules[*index]);
        let known = lists.iter().position(|(list, ..)| *list == targets);
        let position = known.unwrap_or(lists.len());
        lists.extend(
            known
                .is_none()
                .then(|| (targets, module.files[0].target, Vec::new())),
        );
        // Symbols in an anonymous namespace can differ between targets, and names do not.
        let name_of = |symbol: &String| kernel_names::with_parameters(symbol);
        let held = order::set_of(module.kernels.iter().map(|kernel| name_of(&kernel.symbol)));
        for (target, symbols) in targets.virtuals().into_iter().skip(1).zip(&mut found) {
            let source = source.label(source.path.display());
            let names = symbols.map(|symbols| {
                let names = symbols.iter().map(name_of);
                Vec::from_iter(names.filter(|name| !held.contains(name)))
            });
            match names.as_deref() {
                Some([]) => continue,
                Some(names) => (job.log)(&format!(
                    "{source} has these kernels for {target} too: {}",
                    names.join(", ")
                )),
                None => {}
            }
            lists[position].2.push(KernelsLeftOut {
                source,
                target,
                names,
            });
        }
    }
    let lists = lists.into_iter();
    lists
        .map(|(targets, lowest, left_out)| ptx_for_lowest(targets, lowest, &left_out))
        .collect()
}
