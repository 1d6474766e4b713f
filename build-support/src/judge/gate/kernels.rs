//! Whether a file's device code runs on a fleet's GPUs, and whether its driver can read the PTX.

use std::path::Path;

use super::{Device, Unit, name, releases, some_of};
use crate::model::fleet::Fleet;
use crate::model::{Code, Driver, Finding, Fit, Gpu, Release, Targets, known, text};
use crate::read::stamp::Stamp;

const MOST_SHOWN: usize = 8;

pub fn judge(path: &Path, device: &Device, fleet: &Fleet) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gpu in &fleet.gpus {
        findings.extend(stamps_lack(path, device, gpu));
        findings.extend(units_lack(path, device, gpu));
    }
    if let Some(driver) = &fleet.driver {
        if fleet.gpus.is_empty() {
            findings.extend(ptx_too_new(path, device, driver, None));
        }
        findings.extend(
            fleet
                .gpus
                .iter()
                .filter_map(|it| ptx_too_new(path, device, driver, Some(it))),
        );
    }
    findings
}

fn list(targets: &Targets) -> String {
    text::join(targets.sass().into_iter().chain(targets.ptx()), ", ")
}

fn stamp_label(stamp: &Stamp) -> String {
    format!("{} of {}", stamp.source, stamp.package)
}

fn add_target(gpu: &Gpu, targets: &Targets) -> String {
    let number = gpu.capability.number();
    let (targets, nvcc) = known::adding(gpu.capability, targets);
    let needs = match (nvcc.first(), nvcc.last()) {
        (Some(first), Some(last)) if Some(*last) == known::releases().next_back() => {
            format!(" (nvcc {first} and later)")
        }
        (Some(first), Some(last)) => format!(" (nvcc {first} to {last})"),
        _ => String::new(),
    };
    format!(
        "rebuild with machine code for it{needs}: `CUDALOCK_ARCHS=\"{targets}\"`, or add `-gencode arch=compute_{number},code=sm_{number}`"
    )
}

fn no_image(path: &Path, finding: Finding, gpu: &Gpu, lacking: &[(String, &Targets)]) -> Finding {
    let shown = lacking
        .iter()
        .map(|(label, targets)| format!("{label} has only {}", list(targets)));
    let tegra = "a Tegra GPU runs no machine code but that for its own capability";
    finding
        .about(path)
        .with_notes(some_of(shown, MOST_SHOWN))
        .with_notes(gpu.capability.is_tegra().then(|| tegra.to_owned()))
        .note("a launch would fail with error 209, `no kernel image is available`")
        .help(add_target(gpu, lacking[0].1))
}

fn stamps_lack(path: &Path, device: &Device, gpu: &Gpu) -> Option<Finding> {
    let lacks = |stamp: &&Stamp| {
        let is_meant = !stamp.targets.is_empty() && stamp.support.admits(gpu.capability);
        is_meant && stamp.targets.fit(gpu.capability).is_none()
    };
    let lacking: Vec<_> = device
        .stamps
        .iter()
        .filter(lacks)
        .map(|it| (stamp_label(it), &it.targets))
        .collect();
    let (first, _) = lacking.first()?;
    let message = format!("{} has no code for the GPU {gpu} from {first}", name(path));
    Some(no_image(
        path,
        Finding::error(Code::NoKernelImage, message),
        gpu,
        &lacking,
    ))
}

fn units_lack(path: &Path, device: &Device, gpu: &Gpu) -> Option<Finding> {
    let unfit = || {
        device
            .units
            .iter()
            .filter(|it| it.targets.fit(gpu.capability).is_none())
    };
    let is_known = |unit: &&Unit| !unit.is_unfamiliar;
    let lacking: Vec<_> = unfit()
        .filter(is_known)
        .map(|it| (it.label.clone(), &it.targets))
        .collect();
    let file = name(path);
    if lacking.is_empty() {
        let message = format!(
            "{} in {file} has entries of an unfamiliar kind, so whether it runs on the GPU {gpu} was not judged",
            unfit().next()?.label
        );
        return Some(Finding::remark(Code::NotJudged, message).about(path));
    }
    let finding = if lacking.len() == device.units.len() && device.stamps.is_empty() {
        Finding::error(
            Code::NoKernelImage,
            format!("{file} has no code for the GPU {gpu}"),
        )
    } else {
        let message = format!("part of {file} has no code for the GPU {gpu}");
        Finding::warning(Code::NoKernelImage, message)
            .note("this is no fault if it picks its kernels by GPU at run time")
    };
    Some(no_image(path, finding, gpu, &lacking))
}

/// PTX that a GPU depends on, and that the driver is not known to read.
struct Doubt<'a> {
    label: String,
    targets: &'a Targets,
    /// The release whose driver reads it; `None` if it is newer than the tables.
    needs: Option<Release>,
    origin: String,
}

/// With no GPU known, only PTX that has no machine code beside it is sure to be needed.
fn ptx_too_new(
    path: &Path,
    device: &Device,
    driver: &Driver,
    gpu: Option<&Gpu>,
) -> Option<Finding> {
    let needed = |targets: &Targets| match gpu.map(|gpu| targets.fit(gpu.capability)) {
        Some(Some(Fit::Ptx(arch))) => Some(arch),
        None if targets.sass.is_empty() => targets.ptx.first().copied(),
        _ => None,
    };
    let mut doubts = Vec::new();
    for stamp in device
        .stamps
        .iter()
        .filter(|it| needed(&it.targets).is_some())
    {
        doubts.push(Doubt {
            label: stamp_label(stamp),
            targets: &stamp.targets,
            needs: Some(known::ptx_needs(stamp.nvcc)),
            origin: format!("PTX from nvcc {}", stamp.nvcc),
        });
    }
    for unit in &device.units {
        if let Some(&version) = needed(&unit.targets).and_then(|it| unit.ptx_versions.get(&it)) {
            let needs = known::release_of_ptx(version);
            let from = needs
                .map(|it| format!(", from CUDA {it}"))
                .unwrap_or_default();
            doubts.push(Doubt {
                label: unit.label.clone(),
                targets: &unit.targets,
                needs,
                origin: format!("PTX {}.{}{from}", version.0, version.1),
            });
        }
    }
    // A driver inside the tables is older than any PTX that is beyond them.
    let beyond = Release::new(u32::MAX, 0);
    let reads = |doubt: &Doubt| driver.reads_ptx_from(doubt.needs.unwrap_or(beyond));
    doubts.retain(|it| reads(it) != Some(true));
    let newest = doubts.iter().max_by_key(|it| it.needs.unwrap_or(beyond))?;
    let file = name(path);
    let is_newer_than_tables = known::releases().all(|it| it < driver.cuda());
    if reads(newest).is_none() || (newest.needs.is_none() && is_newer_than_tables) {
        let message = format!(
            "driver {driver} is newer than cudalock's tables, so whether it reads the PTX in {file} was not judged"
        );
        return Some(Finding::remark(Code::NotJudged, message).about(path));
    }

    let who = gpu.map_or("any GPU".to_owned(), |gpu| format!("the GPU {gpu}"));
    let message = format!("driver {driver} cannot read the PTX in {file}, which {who} would need");
    let shown = doubts.iter().map(|it| {
        format!(
            "{} has no machine code for it, only {}",
            it.label, it.origin
        )
    });
    let newer = newest
        .needs
        .map_or("a newer driver".to_owned(), Driver::oldest_for);
    let finding = Finding::error(Code::PtxTooNew, message)
        .about(path)
        .with_notes(some_of(shown, MOST_SHOWN))
        .note(format!(
            "that driver reads PTX up to CUDA {}; loading would fail with error 222",
            driver.cuda()
        ))
        .help(match gpu {
            Some(gpu) => add_target(gpu, newest.targets),
            None => {
                "rebuild with machine code for your GPUs, which any driver of the same major runs"
                    .to_owned()
            }
        })
        .help(format!("or run on {newer}"))
        .help(format!("or {}", releases::rebuild(driver.cuda())));
    Some(finding)
}
