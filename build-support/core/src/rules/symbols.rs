//! `unresolved-symbol`: what a build's objects need from CUDA's libraries.

use std::collections::BTreeMap;
use std::path::Path;

use crate::model::libraries::RUNTIME;
use crate::model::{Code, Finding, Library, symbols, text};

/// The error for symbols that `library` lacks. `missing` gives the first source that needs each
/// symbol, and `consumer` is who takes the library, as in "the linker". The caller adds the
/// remedies.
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
        let mut note = format!("{} needs `{name}`", source.display());
        if library.name == RUNTIME
            && let Some(history) = symbols::history(name)
        {
            note += &format!("; {history}");
        }
        note
    });
    Finding::error(Code::UnresolvedSymbol, message)
        .about(&library.path)
        .note(library.evidence())
        .with_notes(notes)
}

/// Reports calls into a library that the build does not link. This is only a warning, since the
/// script or another crate may link the library by itself.
pub fn not_linked(library: &str, needed: &BTreeMap<&str, &Path>) -> Finding {
    let message = format!("the code calls lib{library}, which this build does not link or verify");
    let notes = needed.iter().take(3);
    Finding::warning(Code::UnresolvedSymbol, message)
        .with_notes(notes.map(|(name, source)| format!("{} needs `{name}`", source.display())))
        .help(format!("add `.library(\"{library}\")` to the build script"))
}
