//! `driver-too-old`: whether a driver runs a runtime, the machine code of a release or compressed code,
//! and whether it has the functions that code imports from it. And the oldest driver that does.

use std::collections::BTreeMap;

use super::Subject;
use super::remedies::{get_nvcc, rebuild_with_nvcc};
use crate::model::driver_symbols::{introduced, release_needed};
use crate::model::text::{self, file_name};
use crate::model::{
    Arch, Capability, Code, Driver, Finding, Fit, Fleet, Gpu, Release, Targets, known, order,
};

/// The first release whose driver unpacks Zstandard.
const ZSTD_SINCE: Release = Release::new(12, 4);

/// What a driver must be able to run.
#[derive(Clone, Debug)]
pub struct DriverNeed {
    pub release: Release,
    /// Whether it is machine code that the program hands to the driver itself, and not a runtime.
    pub is_module: bool,
    /// A sentence on how the release is known, where the subject does not make that plain.
    pub evidence: Option<String>,
}

/// `driver-too-old`, if the fleet's driver cannot run what `need` describes.
pub fn driver_too_old(subject: Subject, need: &DriverNeed, fleet: &Fleet) -> Option<Finding> {
    let (driver, release) = (fleet.driver.as_ref()?, need.release);
    match driver.runs_runtime(release) {
        Some(true) => return None,
        Some(false) => {}
        None => {
            let question = match subject {
                Subject::Build => format!("supports CUDA {release}"),
                Subject::File(_) => format!("runs CUDA {release}"),
            };
            return Some(driver_not_judged(subject, driver, &question));
        }
    }
    let newer_driver = Driver::oldest_for_runtime(release);
    let Subject::File(path) = subject else {
        let message = format!("driver {driver} cannot run CUDA {release} (error 35 at run time)");
        let finding = Finding::error(Code::DriverTooOld, message);
        return Some(with_build_remedies(finding, driver, fleet, &newer_driver));
    };
    let (what, outcome) = if need.is_module {
        (
            "machine code",
            "it loads no module from a later major release",
        )
    } else {
        ("runtime", "every call would fail with error 35")
    };
    let file = file_name(path);
    let message = format!("driver {driver} cannot run the CUDA {release} {what} that {file} uses");
    let finding = Finding::error(Code::DriverTooOld, message)
        .about(path)
        .with_notes(need.evidence.clone())
        .note(format!(
            "that driver is for CUDA {}; {outcome}",
            driver.cuda()
        ))
        .help(format!("run on {newer_driver}"))
        .help(rebuild_with_nvcc(driver.cuda()).after("or "));
    Some(finding)
}

/// What the headers of one fatbin, cubin or PTX module say.
#[derive(Clone)]
pub struct ModuleFacts {
    pub targets: Targets,
    pub ptx_versions: BTreeMap<Arch, (u32, u32)>,
    /// The targets whose code is compressed with Zstandard.
    pub zstd: Targets,
}

impl ModuleFacts {
    /// Whether Zstandard is all that keeps an older driver from loading the module on `gpu`.
    pub fn needs_zstd(&self, gpu: Capability) -> bool {
        match self.targets.fit(gpu) {
            Some(Fit::Sass(arch)) => self.zstd.sass.contains(&arch),
            // Newer PTX needs such a driver in any case, which is `ptx-too-new`.
            Some(Fit::Ptx(arch)) => {
                self.zstd.ptx.contains(&arch)
                    && self
                        .ptx_needs(arch)
                        .is_some_and(|release| release < ZSTD_SINCE)
            }
            None => false,
        }
    }

    fn ptx_needs(&self, arch: Arch) -> Option<Release> {
        known::release_of_ptx(*self.ptx_versions.get(&arch)?)
    }
}

/// A GPU that would be given an entry that is compressed with Zstandard.
///
/// With no GPU known, the code is taken to be meant for each of its targets. But libraries use
/// Zstandard for the GPUs that no older driver knows, so those count only if there are no others.
fn gpu_that_needs_zstd(modules: &[ModuleFacts], gpus: &[Gpu]) -> Option<Capability> {
    let mut candidates: Vec<Capability> = gpus.iter().map(|gpu| gpu.capability).collect();
    if gpus.is_empty() {
        let mut all = Targets::default();
        for module in modules {
            all.extend(&module.targets);
        }
        candidates.extend(all.archs().map(|arch| arch.capability));
        let is_older = |gpu: &Capability| gpu.major < 10;
        if candidates.iter().any(is_older) {
            candidates.retain(is_older);
        }
    }
    candidates
        .into_iter()
        .find(|&gpu| modules.iter().any(|module| module.needs_zstd(gpu)))
}

/// `driver-too-old`, if a GPU would be given code that the fleet's driver cannot unpack.
pub fn compression_too_new(
    subject: Subject,
    modules: &[ModuleFacts],
    fleet: &Fleet,
) -> Option<Finding> {
    let driver = fleet
        .driver
        .as_ref()
        .filter(|driver| driver.cuda() < ZSTD_SINCE)?;
    let gpu = gpu_that_needs_zstd(modules, &fleet.gpus)?;
    let error = |place: &str| {
        let message = format!("driver {driver} cannot unpack the device code {place}");
        Finding::error(Code::DriverTooOld, message)
            .note(format!(
                "the code for a GPU of capability {gpu} is compressed with Zstandard"
            ))
            .note("loading would fail with error 200, `device kernel image is invalid`")
            .help("compile it with `--compress-mode=speed`, which older drivers unpack")
            .help(format!("or run on {}", Driver::oldest_for(ZSTD_SINCE)))
    };
    Some(match subject {
        Subject::Build => error("of this build").note(fleet.driver_origin.to_string()),
        Subject::File(path) => error(&format!("in {}", file_name(path))).about(path),
    })
}

/// The oldest driver that runs some code on each of its targets, as its branch: 580.
///
/// `release` is that of the runtime, or with none, that of the machine code. `imports` is the
/// release that introduced the newest driver function that the code needs. The answer is `None` if
/// nothing needs a driver, or if the tables name none that is new enough.
pub fn oldest_driver(
    release: Option<Release>,
    modules: &[ModuleFacts],
    imports: Option<Release>,
) -> Option<u32> {
    let mut needed = imports.max(gpu_that_needs_zstd(modules, &[]).map(|_| ZSTD_SINCE));
    if let Some(release) = release {
        // A driver runs every minor release of its own family.
        needed = needed.max(Some(
            known::releases().find(|first| first.same_family(release))?,
        ));
    }
    for module in modules {
        for &arch in &module.targets.ptx {
            if module.targets.fit(arch.capability) == Some(Fit::Ptx(arch)) {
                needed = needed.max(Some(module.ptx_needs(arch)?));
            }
        }
    }
    let needed = needed?;
    let row = known::RELEASES.iter().find(|row| row.release >= needed)?;
    Some(row.driver?.0)
}

/// Adds how the driver is known, the toolkit that would suit it, and the driver that would do.
pub(super) fn with_build_remedies(
    finding: Finding,
    driver: &Driver,
    fleet: &Fleet,
    newer_driver: &str,
) -> Finding {
    let cuda = driver.cuda();
    finding
        .note(format!("{}; it supports CUDA {cuda}", fleet.driver_origin))
        .help(get_nvcc(cuda).after(format!("build with CUDA {cuda}: ")))
        .help(format!(
            "or run on {newer_driver}, and if that is another machine's, name it in `CUDALOCK_DRIVER`"
        ))
}

/// `not-judged`, for a driver that is newer than the tables. `question` completes "whether it ...".
pub(super) fn driver_not_judged(subject: Subject, driver: &Driver, question: &str) -> Finding {
    let message = format!(
        "driver {driver} is newer than cudalock's tables, so whether it {question} was not judged"
    );
    let finding = Finding::remark(Code::NotJudged, message);
    match subject {
        Subject::Build => finding,
        Subject::File(path) => finding.about(path),
    }
}

/// Those of `symbols` that are functions of a later driver than `driver`, the newest first.
pub fn newer_than<'a>(driver: &Driver, symbols: &[&'a str]) -> Vec<&'a str> {
    let mut newer = symbols.to_vec();
    newer.retain(|symbol| introduced(symbol) > Some(driver.cuda()));
    order::sort_by(&mut newer, &|a, b| {
        introduced(b).cmp(&introduced(a)).then(a.cmp(b))
    });
    newer
}

/// A note for each of the first few `functions`, such as "`cuGreenCtxCreate` came with CUDA 12.4".
pub fn history(functions: &[&str]) -> Vec<String> {
    let mut notes = Vec::new();
    for function in functions {
        notes.extend(
            introduced(function).map(|first| format!("`{function}` came with CUDA {first}")),
        );
    }
    text::first_few(notes, 8)
}

/// `driver-too-old`, if the fleet's driver lacks a function among `imports`. Those must not be weak,
/// and names that are not the driver's are passed over.
pub fn driver_lacks_imports(subject: Subject, imports: &[&str], fleet: &Fleet) -> Option<Finding> {
    let driver = fleet.driver.as_ref()?;
    let lacking = newer_than(driver, imports);
    let (first, needed) = (lacking.first()?, release_needed(&lacking)?);
    if !driver.is_within_tables() {
        return Some(driver_not_judged(
            subject,
            driver,
            &format!("has `{first}`"),
        ));
    }
    let importer = match subject {
        Subject::Build => "the code".to_owned(),
        Subject::File(path) => file_name(path),
    };
    let message = format!("driver {driver} lacks `{first}`, which {importer} imports");
    let finding = Finding::error(Code::DriverTooOld, message).with_notes(history(&lacking));
    let newer_driver = Driver::oldest_for(needed);
    let finding = match subject {
        Subject::Build => with_build_remedies(finding, driver, fleet, &newer_driver),
        Subject::File(path) => finding
            .about(path)
            .note(format!("that driver is for CUDA {}", driver.cuda()))
            .help(format!("run on {newer_driver}")),
    };
    Some(finding.help(
        "or look the function up with `cuGetProcAddress`, and do without it where it is absent",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{fleet, labels, release, targets};

    /// A module from nvcc 12.9.
    fn module(list: &str, zstd: Option<&str>) -> ModuleFacts {
        ModuleFacts {
            targets: targets(list),
            ptx_versions: targets(list)
                .ptx
                .iter()
                .map(|&arch| (arch, (8, 8)))
                .collect(),
            zstd: zstd.map(targets).unwrap_or_default(),
        }
    }

    #[test]
    fn zstandard_matters_only_in_the_entry_that_a_gpu_is_given() {
        for (list, zstd, driver, gpus, is_error) in [
            ("8.0", "8.0", "535", &[86][..], true),
            ("8.0", "8.0", "535", &[], true),
            ("8.0", "8.0", "550", &[86], false),
            ("8.0+PTX", "compute_80", "535", &[86], false),
            ("8.0;9.0", "9.0", "535", &[86], false),
            ("8.0;12.0", "12.0", "535", &[], false),
        ] {
            let (modules, fleet) = ([module(list, Some(zstd))], fleet(driver, gpus));
            let found = labels(compression_too_new(Subject::Build, &modules, &fleet));
            let expected = Vec::from_iter(is_error.then_some("error[driver-too-old]"));
            assert_eq!(found, expected, "{list} {zstd} {driver} {gpus:?}");
        }
    }

    #[test]
    fn the_oldest_driver_meets_every_need() {
        for (runtime, list, zstd, imports, expected) in [
            ("12.9", "8.0+PTX", None, None, Some(525)),
            ("12.9", "8.0", Some("8.0"), None, Some(550)),
            ("12.9", "8.0;compute_90", None, None, Some(575)),
            ("12.9", "8.0", None, Some("12.8"), Some(570)),
            ("13.5", "8.0", Some("8.0"), None, Some(580)),
            ("20.0", "8.0", None, None, None),
        ] {
            let modules = [module(list, zstd)];
            let found = oldest_driver(Some(release(runtime)), &modules, imports.map(release));
            assert_eq!(found, expected, "{runtime} {list} {zstd:?}");
        }
        assert_eq!(oldest_driver(None, &[], None), None);
    }

    #[test]
    fn a_driver_runs_its_own_major_and_older_ones() {
        for (driver, needed, expected) in [
            ("525.60", "12.9", vec![]),
            ("580.65", "11.8", vec![]),
            ("575.51", "13.0", vec!["error[driver-too-old]"]),
            ("410.48", "10.1", vec!["error[driver-too-old]"]),
            ("900", "15.0", vec!["note[not-judged]"]),
            ("no driver", "13.0", vec![]),
        ] {
            let need = DriverNeed {
                release: release(needed),
                is_module: false,
                evidence: None,
            };
            for subject in [Subject::Build, Subject::File("app".as_ref())] {
                let found = labels(driver_too_old(subject, &need, &fleet(driver, &[])));
                assert_eq!(found, expected, "{driver} {needed} {subject:?}");
            }
        }
    }

    #[test]
    fn a_function_needs_the_driver_of_its_own_minor_release() {
        for (driver, function, expected) in [
            ("535.54", "cuGreenCtxCreate", vec!["error[driver-too-old]"]),
            ("550.54", "cuGreenCtxCreate", vec![]),
            ("470.42", "cuInit", vec![]),
            ("470.42", "cuMyHelper", vec![]),
            ("no driver", "cuGreenCtxCreate", vec![]),
        ] {
            for subject in [Subject::Build, Subject::File("app".as_ref())] {
                let found = driver_lacks_imports(subject, &[function], &fleet(driver, &[]));
                assert_eq!(labels(found), expected, "{driver} {function}");
            }
        }
    }
}
