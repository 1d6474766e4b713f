//! The driver: whether it is new enough, and whether the `libcuda.so.1` that loads is the real one.

use std::path::{Path, PathBuf};

use super::{Device, Runtime, name, releases, some_of};
use crate::model::fleet::is_consumer;
use crate::model::{Code, Driver, Finding, Gpu, Release, text};
use crate::observe::loader::{Image, Origin, Place};
use crate::read::elf::Dynamic;
use crate::read::find_all;

pub const SONAME: &str = "libcuda.so.1";

/// The release that a driver must run for a file: that of the runtime that it gets, or else of the one
/// that it will need, or else of the machine code that it loads with no runtime.
pub fn needed(device: &Device, runtime: Option<&Runtime>) -> Option<Release> {
    runtime.map_or(device.compiler().or(device.oldest_module), |it| it.release)
}

/// `driver-too-old`, if the driver cannot run what is [`needed`] for the file at `path`.
pub fn too_old(
    path: &Path,
    device: &Device,
    runtime: Option<&Runtime>,
    driver: &Driver,
) -> Option<Finding> {
    let release = needed(device, runtime)?;
    let evidence = match runtime {
        Some(runtime) => Some(format!("the runtime is {}", runtime.whence)),
        None => device.built_by(path),
    };
    let (code, outcome) = if runtime.is_none() && device.oldest_module.is_some() {
        (
            "machine code",
            "it loads no module from a later major release",
        )
    } else {
        ("runtime", "every call would fail with error 35")
    };
    let finding = match driver.runs_runtime(release) {
        Some(true) => return None,
        Some(false) => Finding::error(
            Code::DriverTooOld,
            format!(
                "driver {driver} cannot run the CUDA {release} {code} that {} uses",
                name(path)
            ),
        )
        .with_notes(evidence)
        .note(format!(
            "that driver is for CUDA {}; {outcome}",
            driver.cuda()
        ))
        .help(format!("run on {}", Driver::oldest_for_runtime(release)))
        .help(format!("or {}", releases::rebuild(driver.cuda()))),
        None => Finding::remark(
            Code::NotJudged,
            format!(
                "driver {driver} is newer than cudalock's tables, so whether it runs CUDA {release} was not judged"
            ),
        ),
    };
    Some(finding.about(path))
}

fn in_folder(place: &Place, image: &Image, is_it: impl Fn(&str) -> bool) -> bool {
    let folders = [&place.path, &image.real_path].map(|it| it.parent().unwrap_or(it));
    // NVIDIA's container toolkit adds one level: `compat/lib.real`.
    let above = folders
        .iter()
        .filter(|it| name(it).starts_with("lib"))
        .filter_map(|it| it.parent());
    folders
        .iter()
        .copied()
        .chain(above)
        .any(|folder| is_it(&name(folder)))
}

/// Whether it is the toolkit's stand-in for linking, wherever it has been copied.
fn is_stub(place: &Place, image: &Image) -> bool {
    // `return 34`, which is `CUDA_ERROR_STUB_LIBRARY`, on x86-64 and on aarch64.
    let refusals: [&[u8]; 2] = [b"\xb8\x22\0\0\0\xc3", b"\x40\x04\x80\x52\xc0\x03\x5f\xd6"];
    let only_refuses = |code: &&[u8]| find_all(&image.bytes, code).nth(100).is_some();
    image.bytes.len() < 1 << 20
        && (in_folder(place, image, |it| it == "stubs") || refusals.iter().any(only_refuses))
}

/// Whether it is from a forward-compatibility package, which stands in for an older driver's.
pub fn is_compat(place: &Place, image: &Image) -> bool {
    in_folder(place, image, |it| {
        it == "compat" || it.starts_with("cuda-compat")
    })
}

fn way_out(place: &Place) -> String {
    let folder = place.path.parent().unwrap_or(&place.path).display();
    match &place.origin {
        Origin::LibraryPath => format!("remove {folder} from `LD_LIBRARY_PATH`"),
        Origin::Rpath(owner) | Origin::Runpath(owner) => {
            format!(
                "link {} with `-L` for {folder}, and no `-rpath` for it",
                name(owner)
            )
        }
        Origin::Cache => format!("remove {folder} from `/etc/ld.so.conf.d`, and run `ldconfig`"),
        Origin::Preload => "remove it from `LD_PRELOAD`".to_owned(),
        _ => format!("remove {}", place.path.display()),
    }
}

/// `stub-driver` or `compat-driver` for the driver's library that the file at `path` would get.
pub fn impostor(path: &Path, place: &Place, image: &Image, gpus: &[Gpu]) -> Option<Finding> {
    let file = name(path);
    let finding = if is_stub(place, image) {
        let message = format!("{file} would load the toolkit's stub in place of the driver");
        Finding::error(Code::StubDriver, message)
            .note("the stub is for linking alone: every call fails with error 34")
    } else if is_compat(place, image) {
        let message =
            format!("{file} would load a forward-compatibility driver ahead of the machine's own");
        let consumers: Vec<&Gpu> = gpus
            .iter()
            .filter(|it| is_consumer(it) != Some(false))
            .collect();
        if consumers.is_empty() {
            let message = format!("{message}, so the driver's version was not judged");
            let finding = Finding::remark(Code::NotJudged, message).about(&place.path);
            return Some(finding.note("that works on data centre GPUs alone"));
        }
        Finding::warning(Code::CompatDriver, message).note(format!(
            "that works on data centre GPUs alone, and fails with error 804 on a GeForce; the GPU is {}",
            text::join(consumers, ", ")
        ))
    } else {
        return None;
    };
    let found = format!(
        "{SONAME} is {}, found {}",
        place.path.display(),
        place.origin
    );
    Some(finding.about(path).note(found).help(way_out(place)))
}

/// `bundled-driver`, if a wheel's member is the driver's library, as a repair step renames it or not.
pub fn bundled(wheel: &Path, member: &Path, dynamic: &Dynamic) -> Option<Finding> {
    let is_driver = |name: &str| {
        let rest = name.strip_prefix("libcuda").unwrap_or_default();
        rest.starts_with(['.', '-']) && rest.contains(".so")
    };
    let is_copy = is_driver(&name(member)) || dynamic.soname.as_deref().is_some_and(is_driver);
    // A toolkit's wheel has the stub for linking, where nothing loads it from.
    let is_for_linking = member.parent().is_some_and(|it| it.ends_with("stubs"));
    let message = format!(
        "{} carries a copy of the driver, {}",
        name(wheel),
        name(member)
    );
    let finding = Finding::error(Code::BundledDriver, message)
        .about(member)
        .note("the driver's library works only with the kernel module of its own version")
        .help(format!(
            "leave it out when repairing the wheel: `auditwheel repair --exclude {SONAME}`"
        ));
    (is_copy && !is_for_linking).then_some(finding)
}

/// The note for files that open the driver or the runtime themselves, as cudarc can.
pub fn opened_at_run_time(files: &[PathBuf]) -> Option<Finding> {
    let (first, others) = files.split_first()?;
    let message = format!(
        "{} opens CUDA's driver or runtime itself at run time, which was not judged",
        name(first)
    );
    let others = others.iter().map(|it| format!("so does {}", it.display()));
    Some(
        Finding::remark(Code::NotJudged, message)
            .about(first)
            .with_notes(some_of(others, 4)),
    )
}
