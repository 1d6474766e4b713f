//! Real objects against the platform and the libraries that they are about to be linked with.

use std::collections::BTreeMap;
use std::path::Path;

use super::history;
use crate::model::{Code, Finding, text};
use crate::observe::library::{Library, RUNTIME};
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

pub fn missing_device_link(source: &Path, symbol: &str) -> Finding {
    let message = format!(
        "{} has relocatable device code, which was never device-linked",
        source.display()
    );
    Finding::error(Code::MissingDeviceLink, message)
        .about(source)
        .note(format!("nothing defines `{symbol}`"))
        .help("build it with `.rdc(true)`, or add the object that `nvcc -dlink` makes")
}

/// `unresolved-symbol`. `missing` gives the first source that needs each symbol, and `consumer` is who
/// takes the library, as in "the linker". The caller adds the remedies.
pub fn unresolved(missing: &BTreeMap<&str, &Path>, library: &Library, consumer: &str) -> Finding {
    let names = text::join(missing.keys().map(|name| format!("`{name}`")), ", ");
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
