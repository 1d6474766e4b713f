//! Real objects against the platform and the libraries that they are about to be linked with.

use std::path::Path;

use super::history;
use super::toolkit::how_to_get;
use crate::model::small::SmallMap;
use crate::model::{Code, Finding, Release, text};
use crate::observe::library::{Library, RUNTIME};
use crate::observe::toolkit::Toolkit;
use crate::read::symbols::{Abi, Symbols};

/// What a device link defines for each object that has relocatable device code.
pub const DEVICE_LINK_PREFIX: &str = "__cudaRegisterLinkedBinary";

/// `wrong-machine`, for an object or library that this target's linker cannot take.
pub fn wrong_machine(path: &Path, found: Option<Abi>, wanted: Abi) -> Option<Finding> {
    let found = found.filter(|it| *it != wanted && wanted.cpu != object::Architecture::Unknown)?;
    let message = format!(
        "{} is for {found}, but the build is for {wanted}",
        path.display()
    );
    Some(Finding::error(Code::WrongMachine, message).about(path))
}

/// The faults of one object, made from `source`, that need no library to tell.
pub fn faults(source: &Path, symbols: &Symbols, wanted: Abi) -> Vec<Finding> {
    let machine = wrong_machine(source, symbols.abi, wanted)
        .map(|it| it.help("set `CUDALOCK_CCBIN` to a C++ compiler for the target"));
    let pic = symbols.position_dependent.then(|| {
        let message = format!(
            "the code of {} is not position-independent, so it cannot be linked",
            source.display()
        );
        Finding::error(Code::NotPic, message)
            .about(source)
            .help("compile it with `-Xcompiler -fPIC`, and without `-fno-pic` or `-fno-pie`")
    });
    machine.into_iter().chain(pic).collect()
}

/// `release-mismatch`, for an object that another tool made with an nvcc of `release`.
pub fn made_by_another(path: &Path, release: Release, toolkit: &Toolkit) -> Option<Finding> {
    (!release.same_family(toolkit.release)).then(|| {
        let message = format!(
            "{} was compiled by CUDA {release}, but this build and its runtime are for CUDA {}",
            path.display(),
            toolkit.release
        );
        Finding::error(Code::ReleaseMismatch, message)
            .about(path)
            .help(format!(
                "compile it with {}, which `Config::nvcc` gives",
                toolkit.nvcc.display()
            ))
            .help(format!(
                "or build with CUDA {release}: {}",
                how_to_get(release)
            ))
    })
}

pub fn missing_device_link(source: &Path, symbol: &str) -> Finding {
    let message = format!(
        "{} has relocatable device code, which was never device-linked",
        source.display()
    );
    Finding::error(Code::MissingDeviceLink, message)
        .about(source)
        .note(format!("nothing defines `{symbol}`"))
        .help("add the object that `nvcc -dlink` makes, as cc's `compile` and cudalock's `.rdc(true)` do")
}

/// `unresolved-symbol`. `missing` gives the first source that needs each symbol, and `consumer` is who
/// takes the library, as in "the linker". The caller adds the remedies.
pub fn unresolved(missing: &SmallMap<&str, &Path>, library: &Library, consumer: &str) -> Finding {
    let names = text::join(missing.iter().map(|(name, _)| format!("`{name}`")), ", ");
    let message = match library.release {
        Some(release) => {
            format!("the CUDA {release} runtime that {consumer} would take lacks {names}")
        }
        None => format!(
            "the lib{} that {consumer} would take lacks {names}",
            library.name
        ),
    };
    let notes = missing.iter().map(|(name, source)| {
        let known = history::sentence(name).filter(|_| library.name == RUNTIME);
        let known = known.map(|it| format!("; {it}")).unwrap_or_default();
        format!("{} needs `{name}`{known}", source.display())
    });
    Finding::error(Code::UnresolvedSymbol, message)
        .about(&library.path)
        .note(library.evidence())
        .with_notes(notes)
}

/// A warning, since the script or another crate may link the library by itself.
pub fn not_linked(library: &str, needed: &SmallMap<&str, &Path>) -> Finding {
    let message = format!("the code calls lib{library}, which this build does not link or verify");
    let notes = needed.iter().take(3);
    Finding::warning(Code::UnresolvedSymbol, message)
        .with_notes(notes.map(|(name, source)| format!("{} needs `{name}`", source.display())))
        .help(format!("add `.library(\"{library}\")` to the build script"))
}
