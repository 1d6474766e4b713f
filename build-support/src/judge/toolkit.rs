//! Whether the parts of a toolkit, and the host compiler, work together.

use std::path::Path;

use super::needs::OLDEST_FETCHABLE;
use crate::model::{Code, Finding, Release, known, text};
use crate::observe::compiler::{Compiler, Family};
use crate::observe::toolkit::{Part, Toolkit};

/// The command that gets an nvcc of `release`, or words for it where no installer has one.
pub fn how_to_get(release: Release) -> String {
    if release >= OLDEST_FETCHABLE {
        format!("`export CUDALOCK_NVCC=\"$(cargo cudalock install {release})\"`")
    } else {
        format!(
            "install NVIDIA's CUDA Toolkit {release}, and set `CUDALOCK_NVCC` to its `bin/nvcc`"
        )
    }
}

/// `mixed-toolkit`, where the parts are certain not to work together.
///
/// A part from another minor release often works; [`odd_parts`] is for when it turns out not to.
pub fn mixed(toolkit: &Toolkit) -> Option<Finding> {
    let release_of = |name| {
        toolkit
            .parts
            .iter()
            .find(|it| it.name == name)
            .map(|it| it.release)
    };
    let other_major = toolkit
        .parts
        .iter()
        .any(|it| !it.release.same_family(toolkit.release));
    let unreadable_ptx = release_of("cicc")
        .zip(release_of("ptxas"))
        .is_some_and(|(cicc, ptxas)| known::ptx_needs(cicc) > ptxas);
    (other_major || unreadable_ptx).then(|| {
        let message = format!(
            "the toolkit of {} has parts from different CUDA releases",
            toolkit.nvcc.display()
        );
        let finding = Finding::error(Code::MixedToolkit, message).about(&toolkit.nvcc);
        odd_parts(finding, toolkit)
    })
}

/// Adds to `finding` the parts that differ from nvcc's release, if any, and how to mend that.
pub fn odd_parts(finding: Finding, toolkit: &Toolkit) -> Finding {
    let release = toolkit.release;
    let odd: Vec<&Part> = toolkit
        .parts
        .iter()
        .filter(|it| it.release != release)
        .collect();
    if odd.is_empty() {
        return finding;
    }
    let notes = odd.iter().map(|it| {
        format!(
            "nvcc is {release}, but {} {} from {} ({})",
            it.name,
            if it.name == "headers" { "are" } else { "is" },
            it.release,
            it.path.display()
        )
    });
    let finding = finding.with_notes(notes);
    let is_wheel = toolkit
        .root
        .parent()
        .and_then(Path::file_name)
        .is_some_and(|it| it == "nvidia");
    let finding =
        if is_wheel {
            let pins = text::join(wheels(release).iter().map(text::shell_word), " ");
            finding
            .note("the nvcc wheel pins none of the wheels that it needs, so pip takes their newest")
            .help(format!("in that Python environment, run `pip install {pins}`"))
        } else {
            finding.help(format!(
                "reinstall CUDA {release} whole; with conda, pin `cuda-version={release}`"
            ))
        };
    finding.help(format!("or fetch a matching set: {}", how_to_get(release)))
}

/// The wheels that make up one whole toolkit, from release 13 on.
pub fn wheels(release: Release) -> Vec<String> {
    // CCCL has numbers of its own; NVIDIA's `cuda-toolkit` knows which belongs to which release.
    [
        "nvidia-cuda-nvcc",
        "nvidia-cuda-crt",
        "nvidia-nvvm",
        "nvidia-cuda-runtime",
        "cuda-toolkit[cccl]",
    ]
    .map(|name| format!("{name}=={release}.*"))
    .into()
}

/// `mixed-toolkit`, where an include folder would put another major's headers ahead of the toolkit's.
pub fn foreign_headers(toolkit: &Toolkit, headers: &Part, folder: &Path) -> Option<Finding> {
    (!headers.release.same_family(toolkit.release)).then(|| {
        let message = format!(
            "nvcc is CUDA {}, but it would read the headers of CUDA {}",
            toolkit.release, headers.release
        );
        Finding::error(Code::MixedToolkit, message)
            .about(&headers.path)
            .note(format!("nvcc is {}", toolkit.nvcc.display()))
            .note(format!(
                "{} comes before the toolkit's own headers",
                headers.path.display()
            ))
            .help(format!(
                "remove {} from `.include()` or the `-I` flags",
                folder.display()
            ))
    })
}

/// Why this toolkit refuses this host compiler, if it does. Completes a sentence about the compiler.
pub fn refuses(toolkit: &Toolkit, compiler: &Compiler) -> Option<String> {
    let limits = toolkit.host_limits;
    let (name, newest) = match compiler.family {
        Family::Gcc => ("gcc", limits.gcc?),
        Family::Clang => ("clang", limits.clang?),
        Family::Msvc => ("MSVC", limits.msvc?),
        Family::Other => return None,
    };
    (compiler.version > newest).then(|| {
        format!(
            "is too new: CUDA {} takes {name} {newest} at most",
            toolkit.release
        )
    })
}
