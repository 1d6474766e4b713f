//! Checks that the crates of one binary fit together, which no build script can see.

use std::path::Path;

use cudalock_core::model::{Code, Finding, Release};
use cudalock_core::rules::link::{Duplicate, duplicate_notes};

/// `release-mismatch`, if the crates were built by different major releases. `crates` pairs each crate's
/// name with the release of its nvcc.
pub fn mixed_majors(binary: &str, manifest: &Path, crates: &[(&str, Release)]) -> Option<Finding> {
    let (first, first_nvcc) = crates.first()?;
    let (other, other_nvcc) = crates
        .iter()
        .find(|(_, nvcc)| !nvcc.same_family(*first_nvcc))?;
    let message = format!(
        "{binary} would link {first}, built with CUDA {first_nvcc}, and {other}, built with CUDA {other_nvcc}"
    );
    let finding = Finding::error(Code::ReleaseMismatch, message)
        .about(manifest)
        .note("a binary has one runtime, which cannot serve two major releases")
        .help("name one toolkit for all crates in `CUDALOCK_NVCC`, of a release that both accept");
    Some(finding)
}

/// `duplicate-symbol`, for two crates, or two versions of one, whose libraries define the same name.
/// It is a warning, because a crate that nothing calls is not linked.
pub fn defined_by_two_crates(
    binary: &str,
    manifest: &Path,
    crates: [&str; 2],
    duplicates: &[Duplicate],
) -> Option<Finding> {
    let ([first, second], symbol) = (crates, duplicates.first()?.symbol);
    let both = if first == second {
        format!("two versions of {first}")
    } else {
        format!("{first} and {second}")
    };
    let message = format!("{binary} would link {both}, which both define `{symbol}`");
    let finding = Finding::warning(Code::DuplicateSymbol, message)
        .about(manifest)
        .with_notes(duplicate_notes(duplicates))
        .note("the linker either refuses that, or gives both crates the first one's code")
        .help(
            "depend on only one of them; `cargo tree --duplicates` shows what brings each version",
        )
        .help("or give the launchers of each crate and version names of their own");
    Some(finding)
}
