//! Ends a check: has the faults of each package diagnosed, applies the policy, and gives each
//! package its verdict.

use std::collections::{BTreeMap, BTreeSet};

use cudalock_core::model::{Finding, Level};

use super::context::Gate;
use super::inputs::cannot_check;
use super::log::CheckLog;
use super::outcome::{CheckOutcome, PackageOutcome, Verdict};
use crate::packages::nvidia::is_library_package;
use crate::packages::{Diagnosis, Situation};
use crate::packages::{PackageId, Source};

/// Names the package of a file that could not be read, and the command that puts its files back.
pub(super) fn with_reinstall(gate: &Gate, refusal: Finding) -> Finding {
    match refusal
        .path()
        .and_then(|path| gate.inventory.owner(gate.root, path))
    {
        Some(id) => in_package(gate, refusal, id),
        None => refusal,
    }
}

fn in_package(gate: &Gate, refusal: Finding, id: PackageId) -> Finding {
    let package = &gate.inventory[id];
    let remedy = gate
        .inventory
        .installer
        .as_ref()
        .and_then(|installer| installer.restore(package));
    refusal.in_package(&package.name).with_remedies(remedy)
}

/// The refusals for damaged records, and the packages that they leave unjudged.
fn damaged_records(gate: &Gate, unjudged: &mut BTreeSet<PackageId>) -> Vec<Finding> {
    let mut refusals = Vec::new();
    for (id, (path, reason)) in &gate.inventory.damage {
        let refusal = cannot_check(path, reason);
        let (Some(id), Some(installer)) = (*id, &gate.inventory.installer) else {
            refusals.push(refusal.help("remove that file, and install its package again"));
            continue;
        };
        // An installer cannot uninstall a package whose record is damaged.
        let package = &gate.inventory[id];
        let remedy = installer.replace_record(gate.root, package);
        unjudged.insert(id);
        refusals.push(refusal.in_package(&package.name).help(remedy));
    }
    refusals
}

pub(super) fn conclude(gate: &Gate, log: CheckLog) -> CheckOutcome {
    let (inventory, policy) = (gate.inventory, &gate.request.policy);
    let (mut outcome, mut faults) = (log.outcome, log.faults);
    // What is allowed must go before it is merged with faults of other codes.
    faults.retain(|fault| policy.apply(fault.finding.clone()).is_some());
    let situation = Situation {
        root: gate.root,
        inventory,
        facts: &log.packages,
        fleet: gate.fleet.get(),
        is_environment: gate.is_environment,
    };
    let mut levels: BTreeMap<PackageId, Level> = BTreeMap::new();
    for Diagnosis { finding, packages } in situation.diagnose(faults) {
        let Some(finding) = policy.apply(finding) else {
            continue;
        };
        for id in packages {
            let level = levels.entry(id).or_insert(Level::Note);
            *level = finding.level().max(*level);
        }
        outcome.findings.push(finding);
    }

    let mut unjudged = BTreeSet::new();
    for refusal in &mut outcome.refusals {
        if let Some(id) = refusal
            .path()
            .and_then(|path| inventory.owner(gate.root, path))
        {
            unjudged.insert(id);
            *refusal = in_package(gate, refusal.clone(), id);
        }
    }
    if gate.is_environment {
        outcome
            .refusals
            .extend(damaged_records(gate, &mut unjudged));
    }

    let mut judged =
        BTreeSet::from_iter(gate.inputs.files.iter().filter_map(|input| input.package));
    let loaded = outcome.libraries.iter().filter(|_| gate.is_environment);
    let owners = loaded.filter_map(|library| inventory.owner(gate.root, &library.path));
    judged.extend(
        owners
            .chain(log.packages.preloaded)
            .filter(|&id| is_library_package(&inventory[id])),
    );
    judged.extend(inventory.torch.filter(|_| outcome.is_by_package));
    judged.extend(levels.keys());
    for (id, package) in inventory.packages.iter().enumerate() {
        let is_library = is_library_package(package) && package.source != Source::Wheel;
        let is_idle = gate.is_environment
            && is_library
            && !package.libraries.is_empty()
            && !package.is_shadowed;
        let verdict = match levels.get(&id) {
            Some(Level::Error) => Verdict::Failed,
            _ if unjudged.contains(&id) => Verdict::NotJudged,
            Some(Level::Warning) => Verdict::Warned,
            _ if judged.contains(&id) && (gate.is_environment || !is_library) => Verdict::Passed,
            _ if is_idle => Verdict::Unused,
            _ => continue,
        };
        outcome.packages.push(PackageOutcome {
            name: package.name.clone(),
            version: package.version.clone(),
            verdict,
            record: package.record.clone(),
            cuda: log.packages.cuda.filter(|_| inventory.torch == Some(id)),
            is_library,
            is_torch: inventory.torch == Some(id),
        });
    }
    outcome.packages.sort_by_cached_key(|package| {
        (
            !package.is_torch,
            package.is_library,
            package.name.to_lowercase(),
        )
    });
    outcome
}
