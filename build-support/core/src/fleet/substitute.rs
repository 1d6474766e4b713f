//! `stub-driver` and `compat-driver`: recognising and judging a stub or a forward-compatibility library
//! that the loader would take in place of the real one.

use std::path::Path;

use crate::formats::stub;
use crate::loader::{Hit, Image};
use crate::model::cards::is_consumer;
use crate::model::libraries::DRIVER_SONAME;
use crate::model::text::{self, file_name};
use crate::model::{
    Code, Driver, Finding, Fleet, Gpu, Remedy, SearchStep, Substitute, SubstituteKind,
};
use crate::rules::Subject;
use crate::system::files;

/// NVIDIA's stubs are about 100 kB, and the real libraries tens of megabytes.
const MAX_STUB_SIZE: usize = 1 << 20;

/// Whether `path`, or the file that it links to, is in a folder whose name `has_name` accepts.
fn is_in_folder(path: &Path, image: &Image, has_name: impl Fn(&str) -> bool) -> bool {
    let folders = [path, &image.real_path]
        .into_iter()
        .filter_map(Path::parent);
    folders.into_iter().any(|folder| {
        // NVIDIA's container toolkit adds one level: `compat/lib.real`.
        let name = files::name(folder);
        let above = folder.parent().map_or("", files::name);
        has_name(name) || (name.starts_with("lib") && has_name(above))
    })
}

/// Whether the library that was opened as `path` is a toolkit's stub, which is only for linking.
pub fn is_stub(path: &Path, image: &Image) -> bool {
    image.bytes.len() < MAX_STUB_SIZE
        && (is_in_folder(path, image, |name| name == "stubs") || stub::is_stub_code(&image.bytes))
}

/// The soname is a link to a file such as `libcuda.so.580.65.06`. Where copying has turned the link
/// into a file, the package's other files still have the version in their names.
fn compat_version(real_path: &Path) -> Option<Driver> {
    let version_of = |path: &Path| {
        let (library, version) = files::name(path).split_once(".so.")?;
        let is_of_driver = library == "libcuda" || library.starts_with("libnvidia-");
        let driver = Driver::parse(version).ok()?;
        (is_of_driver && !driver.is_unnumbered()).then_some(driver)
    };
    version_of(real_path).or_else(|| {
        let beside = files::list(real_path.parent()?);
        let mut versions = beside.iter().filter_map(|path| version_of(path));
        let first = versions.next()?;
        versions.all(|other| other == first).then_some(first)
    })
}

/// The kind of substitute that the loader found for `soname`, or `None` for the real library.
pub fn identify(soname: &str, Hit { place, image }: &Hit) -> Option<Substitute> {
    let is_compat_folder = |name: &str| name == "compat" || name.starts_with("cuda-compat");
    let kind = if is_stub(&place.path, image) {
        SubstituteKind::Stub
    } else if soname == DRIVER_SONAME && is_in_folder(&place.path, image, is_compat_folder) {
        SubstituteKind::Compat(compat_version(&image.real_path))
    } else {
        return None;
    };
    Some(Substitute {
        kind,
        soname: soname.to_owned(),
        path: place.path.clone(),
        step: place.step.clone(),
    })
}

/// Judges `library` for a `fleet` that has been given it, and so may know its version from asking it.
/// `None` where `driver-unusable` reports the library.
pub fn substitute_in_fleet(
    subject: Subject,
    library: &Substitute,
    fleet: &Fleet,
) -> Option<Finding> {
    match library.kind {
        SubstituteKind::Stub => Some(stub_driver(subject, library)),
        _ if fleet.compat_at_fault().is_some() => None,
        _ => Some(compat_driver(
            subject,
            library,
            fleet.driver.as_ref(),
            &fleet.gpus,
        )),
    }
}

fn stub_driver(subject: Subject, library: &Substitute) -> Finding {
    let Substitute {
        soname, path, step, ..
    } = library;
    let Subject::File(user) = subject else {
        let shown = path.display();
        let message =
            format!("the loader would take a link-time stub, {shown}, on which every call fails");
        let remedy = if path
            .parent()
            .is_some_and(|folder| folder.ends_with("stubs"))
        {
            "remove the `stubs` folder from `LD_LIBRARY_PATH` or the loader's settings".into()
        } else {
            removal_hint(library)
        };
        return Finding::error(Code::StubDriver, message)
            .about(path)
            .note(format!("the library is {shown}, found {step}"))
            .help(remedy.words("; cudalock links without it"));
    };
    let (real, error) = match soname.as_str() {
        DRIVER_SONAME => ("the driver", " with error 34"),
        other => (other, ""),
    };
    let message = format!(
        "{} would load the toolkit's stub in place of {real}",
        file_name(user)
    );
    let finding = Finding::error(Code::StubDriver, message)
        .about(user)
        .note(format!(
            "the stub is for linking alone: every call fails{error}"
        ));
    with_removal_hint(finding, library)
}

fn compat_driver(
    subject: Subject,
    library: &Substitute,
    version: Option<&Driver>,
    gpus: &[Gpu],
) -> Finding {
    let (user, about) = match subject {
        Subject::Build => ("the program".to_owned(), library.path.as_path()),
        Subject::File(path) => (file_name(path), path),
    };
    let message =
        format!("{user} would load a forward-compatibility driver ahead of the machine's own");
    let at_risk: Vec<&Gpu> = gpus
        .iter()
        .filter(|gpu| is_consumer(gpu) != Some(false))
        .collect();
    if at_risk.is_empty() {
        let finding = match version {
            Some(version) => Finding::remark(
                Code::Choice,
                format!("{message}, so its version, {version}, was judged"),
            ),
            None => Finding::remark(
                Code::NotJudged,
                format!("{message}, so the driver's version was not judged"),
            ),
        };
        return finding
            .about(&library.path)
            .note("that works on data centre GPUs alone");
    }
    let finding = Finding::warning(Code::CompatDriver, message).about(about).note(format!(
        "that works on data centre GPUs alone, and fails with error 804 on a GeForce; the GPU is {}",
        text::join(at_risk, ", ")
    ));
    with_removal_hint(finding, library)
}

pub(crate) fn with_removal_hint(finding: Finding, library: &Substitute) -> Finding {
    let Substitute {
        soname, path, step, ..
    } = library;
    finding
        .note(format!("{soname} is {}, found {step}", path.display()))
        .help(removal_hint(library))
}

/// How to stop the loader from finding this file.
fn removal_hint(Substitute { path, step, .. }: &Substitute) -> Remedy {
    let folder = path.parent().unwrap_or(path);
    let remove_from = |place: &str| {
        Remedy::new("remove ")
            .path(folder)
            .words(format!(" from {place}"))
    };
    match step {
        SearchStep::LibraryPath => remove_from("`LD_LIBRARY_PATH`"),
        SearchStep::Rpath(owner) | SearchStep::Runpath(owner) => {
            Remedy::new(format!("link {} with `-L` for ", file_name(owner)))
                .path(folder)
                .words(", and no `-rpath` for it")
        }
        SearchStep::Cache => remove_from("`/etc/ld.so.conf.d`, and run `ldconfig`"),
        SearchStep::Preload => "remove it from `LD_PRELOAD`".into(),
        _ => Remedy::new("remove ").path(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cards;
    use crate::testing::labels;

    fn driver_library(kind: SubstituteKind) -> Substitute {
        Substitute {
            kind,
            soname: DRIVER_SONAME.to_owned(),
            path: "/app/lib/libcuda.so.1".into(),
            step: SearchStep::LibraryPath,
        }
    }

    #[test]
    fn a_stub_always_fails_and_a_compat_library_depends_on_the_card() {
        for (kind, card, expected) in [
            (SubstituteKind::Stub, "A100", "error[stub-driver]"),
            (
                SubstituteKind::Compat(None),
                "RTX 4090",
                "warning[compat-driver]",
            ),
            (SubstituteKind::Compat(None), "L4", "note[not-judged]"),
            (
                SubstituteKind::Compat(Driver::parse("580.65.06").ok()),
                "L4",
                "note[choice]",
            ),
        ] {
            let library = driver_library(kind);
            let fleet = Fleet {
                gpus: vec![cards::named(card).unwrap()],
                ..Fleet::default()
            };
            let fleet = fleet.with_substitute_driver(Some(&library));
            for subject in [Subject::Build, Subject::File("app".as_ref())] {
                let finding = substitute_in_fleet(subject, &library, &fleet);
                assert_eq!(labels(finding), [expected], "{card} {subject:?}");
            }
        }
    }

    #[test]
    fn the_remedy_names_the_folder_that_the_stub_is_in() {
        let finding = stub_driver(Subject::Build, &driver_library(SubstituteKind::Stub));
        assert!(finding.help_lines()[0].starts_with("remove /app/lib from `LD_LIBRARY_PATH`"));
    }
}
