//! Device code that `CUDALOCK_MODE=draft` left unoptimised.

use super::Subject;
use crate::model::{Code, Finding, order, text};

/// `draft-build`, if there are any `libraries` that were built as drafts.
pub fn draft_build<'a>(
    subject: Subject,
    libraries: impl IntoIterator<Item = &'a str>,
) -> Option<Finding> {
    let libraries = order::set_of(libraries);
    libraries.first()?;
    let names = text::join(libraries.iter().map(|name| format!("`{name}`")), ", ");
    let warning = |place: &str| {
        let message = format!("the device code of {names}{place} is a draft, and is not optimised");
        Finding::warning(Code::DraftBuild, message)
            .note("it was built with `CUDALOCK_MODE=draft`, and may run many times slower")
            .help("build without that variable before you measure or ship it")
    };
    Some(match subject {
        Subject::Build => warning(""),
        Subject::File(path) => warning(&format!(" in {}", text::file_name(path))).about(path),
    })
}
