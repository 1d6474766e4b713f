//! The crates of one binary against each other, which no build script can see.

use std::path::Path;

use crate::model::{Code, Finding};
use crate::read::record::{Library, Linked};

/// One call of `compile`, in the build script of the package named first.
pub type Built<'a> = (&'a str, &'a Library);

/// `release-mismatch` for crates of different majors, whose link has failed.
pub fn mixed_majors(binary: &str, manifest: &Path, built: &[Built]) -> Option<Finding> {
    let first = built.first()?;
    let other = built
        .iter()
        .find(|(_, it)| it.nvcc.major() != first.1.nvcc.major())?;
    let message = format!(
        "{binary} would link {}, built with CUDA {}, and {}, built with CUDA {}",
        first.0, first.1.nvcc, other.0, other.1.nvcc
    );
    let finding = Finding::error(Code::ReleaseMismatch, message)
        .about(manifest)
        .note("a binary has one runtime, which cannot serve two major releases")
        .help("name one toolkit for all crates in `CUDALOCK_NVCC`, of a release that both accept");
    Some(finding)
}

/// `multiple-runtimes` for crates that asked for different runtimes.
pub fn several_runtimes(binary: &str, manifest: &Path, built: &[Built]) -> Option<Finding> {
    let mut asked: Vec<(&str, &Linked)> = Vec::new();
    for &(package, library) in built {
        asked.extend(library.runtime.as_ref().map(|runtime| (package, runtime)));
    }
    asked.dedup();
    let (_, first) = asked.first()?;
    asked
        .iter()
        .find(|(_, it)| (it.release, it.shared) != (first.release, first.shared))?;
    let shown = |(package, runtime): &(&str, &Linked)| {
        let kind = if runtime.shared { "shared" } else { "static" };
        format!(
            "{package} asked for the {kind} CUDA {} runtime, {}",
            runtime.release,
            runtime.path.display()
        )
    };
    let message = format!("the crates of {binary} ask for different CUDA runtimes");
    let finding = Finding::warning(Code::MultipleRuntimes, message)
        .about(manifest)
        .with_notes(asked.iter().map(shown))
        .note("the first on the link line serves them all")
        .help("choose one for all crates with `CUDALOCK_NVCC` and `CUDALOCK_CUDART`");
    Some(finding)
}
