//! What the judges need to know of a file's device code, read no deeper than they need it.

use std::collections::BTreeSet;

use crate::judge::gate::{Device, Runtime, Source, Unit};
use crate::model::Release;
use crate::read::contents::Contents;
use crate::read::device::{Allowance, Container, Kind, Module};

/// The releases of the fatbins that a file hands to `runtime`. Each costs some unpacking.
fn releases(contents: &Contents, size: usize, runtime: Option<&Runtime>) -> BTreeSet<Release> {
    let mut allowance = Allowance::for_file(size);
    let mut releases = BTreeSet::new();
    let contained = runtime
        .filter(|it| it.source == Source::Contained)
        .and_then(|it| it.release);
    for module in contents
        .modules
        .iter()
        .filter(|it| it.container == Container::Registered)
    {
        let release = module.release(&mut allowance);
        releases.extend(release);
        // Of a contained runtime, all that is asked is that one fatbin is from its family.
        if contained
            .zip(release)
            .is_some_and(|(runtime, it)| runtime.same_family(it))
        {
            break;
        }
    }
    releases
}

fn unit(module: &Module, number: usize, count: usize) -> Unit {
    let mut unit = Unit {
        label: format!("{} {number} of {count}", module.container.name()),
        targets: module.targets(),
        ptx_versions: Default::default(),
        is_unfamiliar: false,
    };
    for entry in &module.entries {
        match entry.kind {
            Kind::Ptx(major, minor) => drop(unit.ptx_versions.insert(entry.arch, (major, minor))),
            // A program may turn LTO IR into code for any GPU at run time.
            Kind::Unfamiliar(_) | Kind::LtoIr => unit.is_unfamiliar = true,
            Kind::Sass => {}
        }
    }
    unit
}

/// The file's stamps and releases, and its units if there is a GPU or driver to judge them by.
pub fn device(
    contents: &Contents,
    size: usize,
    runtime: Option<&Runtime>,
    with_units: bool,
) -> Device {
    let mut device = Device {
        stamps: contents.stamps.clone(),
        ..Device::default()
    };
    if device.stamps.is_empty() {
        device.releases = releases(contents, size, runtime);
    }
    let stamped: BTreeSet<String> = device
        .stamps
        .iter()
        .map(|it| it.targets.to_string())
        .collect();
    for (index, module) in contents.modules.iter().enumerate().filter(|_| with_units) {
        let unit = unit(module, index + 1, contents.modules.len());
        let has_stamp = module.container == Container::Registered
            && stamped.contains(&unit.targets.to_string());
        if !has_stamp && !module.entries.is_empty() && !module.is_blank() {
            device.units.push(unit);
        }
    }
    device
}
