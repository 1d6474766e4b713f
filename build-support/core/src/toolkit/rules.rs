//! Whether there is a toolkit, whether its parts work together, and whether other tools see another.

use std::path::{Path, PathBuf};

use crate::model::{
    Candidate, Code, Finding, Invocation, Part, Release, Remedy, Setting, Step, Toolkit,
    ToolkitOrigin, known, text,
};
use crate::rules::remedies::{get_nvcc, name_own_nvcc};
use crate::settings;

/// `mixed-toolkit`, where the parts are certain not to work together.
///
/// A part from another minor release often works. If compiling fails, [`with_mismatched_parts`]
/// points such a part out.
pub fn mixed_toolkit(toolkit: &Toolkit) -> Option<Finding> {
    let release_of = |name| {
        toolkit
            .parts
            .iter()
            .find(|part| part.name == name)
            .map(|part| part.release)
    };
    let other_major = toolkit
        .parts
        .iter()
        .any(|part| !part.release.same_family(toolkit.release));
    // cicc writes the PTX that ptxas assembles, and ptxas refuses a PTX version newer than its own.
    let unreadable_ptx = release_of("cicc")
        .zip(release_of("ptxas"))
        .is_some_and(|(cicc, ptxas)| known::ptx_needs(cicc) > ptxas);
    if !other_major && !unreadable_ptx {
        return None;
    }
    let message = format!(
        "the toolkit of {} has parts from different CUDA releases",
        toolkit.nvcc.display()
    );
    let finding = Finding::error(Code::MixedToolkit, message).about(&toolkit.nvcc);
    Some(with_mismatched_parts(finding, toolkit))
}

/// Adds to `finding` the parts that differ from nvcc's release, if any, and how to mend that.
pub fn with_mismatched_parts(finding: Finding, toolkit: &Toolkit) -> Finding {
    let release = toolkit.release;
    let mismatched: Vec<&Part> = toolkit
        .parts
        .iter()
        .filter(|part| part.release != release)
        .collect();
    if mismatched.is_empty() {
        return finding;
    }
    let notes = mismatched.iter().map(|part| {
        format!(
            "nvcc is {release}, but {} {} from {} ({})",
            part.name,
            if part.name == "headers" { "are" } else { "is" },
            part.release,
            part.path.display()
        )
    });
    let finding = finding.with_notes(notes);
    let finding = if toolkit.wheel_folder().is_some() {
        let install = Invocation::new("pip")
            .arg("install")
            .args(known::toolkit_wheels(release));
        // The `pip` on `PATH` may be that of another environment.
        finding
            .note("the nvcc wheel pins none of the wheels that it needs, so pip takes their newest")
            .help(Remedy::new("in that Python environment, run ").example(install))
    } else {
        finding.help(format!(
            "reinstall CUDA {release} whole; with conda, pin `cuda-version={release}`"
        ))
    };
    finding.help(get_nvcc(release).after("or fetch a matching set: "))
}

/// `mixed-toolkit`, where an include folder would put another major's headers ahead of the toolkit's.
pub fn foreign_headers(toolkit: &Toolkit, headers: &Part, folder: &Path) -> Option<Finding> {
    if headers.release.same_family(toolkit.release) {
        return None;
    }
    let message = format!(
        "nvcc is CUDA {}, but it would read the headers of CUDA {}",
        toolkit.release, headers.release
    );
    let finding = Finding::error(Code::MixedToolkit, message)
        .about(&headers.path)
        .note(format!("nvcc is {}", toolkit.nvcc.display()))
        .note(format!(
            "{} comes before the toolkit's own headers",
            headers.path.display()
        ))
        .help(
            Remedy::new("remove ")
                .path(folder)
                .words(" from `.include()` or the `-I` flags"),
        );
    Some(finding)
}

/// What a build could do about having no toolkit.
#[derive(Clone, Copy, Debug)]
pub struct Alternatives {
    /// The best release to fetch, if any that fits can be.
    pub fetchable: Option<Release>,
    /// The release of the runtime that the build is tied to.
    pub runtime: Option<Release>,
}

/// A search that ended with no toolkit.
pub struct FailedSearch<'a> {
    /// The variable that named one, in which case there was no other candidate.
    pub explicit: Option<&'a Setting>,
    pub requirement: Option<&'a Setting>,
    pub candidates: &'a [Candidate],
    /// The variables that could have named one, and the places that were tried.
    pub variables: &'a [&'a str],
    pub tried: &'a [ToolkitOrigin],
    pub is_on_macos: bool,
}

pub fn toolkit_not_found(search: &FailedSearch, alternatives: Alternatives) -> Finding {
    let error = |message| Finding::error(Code::ToolkitNotFound, message);
    let mut finding = match (search.explicit, search.requirement) {
        (Some(setting), _) => setting.refuse(Code::ToolkitNotFound, "that nvcc cannot be used"),
        (None, Some(requirement)) => error(format!("found no nvcc that meets {requirement}")),
        (None, None) => error("found no working nvcc, CUDA's compiler".to_owned()),
    };
    finding = finding.with_notes(search.candidates.iter().map(Candidate::to_string));
    if search.explicit.is_none() {
        finding = finding
            .note(format!(
                "none of these is set: {}",
                search.variables.join(", ")
            ))
            .with_notes(search.tried.iter().map(|place| format!("looked {place}")));
    }
    if search.is_on_macos {
        return finding.note("NVIDIA makes no CUDA toolkit for macOS");
    }
    with_toolkit_remedies(finding, search.explicit, alternatives)
}

/// `toolkit-not-found`, for a variable that leads to no program.
pub fn named_toolkit_missing(
    setting: &Setting,
    reason: impl std::fmt::Display,
    alternatives: Alternatives,
) -> Finding {
    with_toolkit_remedies(
        setting.refuse(Code::ToolkitNotFound, reason),
        Some(setting),
        alternatives,
    )
}

fn with_toolkit_remedies(
    finding: Finding,
    explicit: Option<&Setting>,
    Alternatives { fetchable, runtime }: Alternatives,
) -> Finding {
    let name_one = match explicit.and_then(Setting::variable) {
        Some(name) => Remedy::new(format!(
            "correct `{name}`, or unset it so that cudalock searches: "
        ))
        .step(Step::Unset(name.to_owned())),
        None => name_own_nvcc().after("if you have a toolkit, name its compiler: "),
    };
    let get_one = match fetchable {
        Some(release) => Some(
            Remedy::new("to fetch one, with no root: ")
                .step(Invocation::cudalock("install").arg(release.to_string()))
                .words(", or build with `CUDALOCK_INSTALL=auto`"),
        ),
        None => runtime.map(get_nvcc),
    };
    finding.help(name_one).with_remedies(get_one)
}

/// The nvcc that a lower-priority variable names, or if `setting` is `None`, the first on `PATH`.
pub struct OtherNvcc {
    pub setting: Option<Setting>,
    pub nvcc: PathBuf,
    pub release: Release,
}

/// `shadowed-nvcc`, where the variable `winner` chose the toolkit and any of `others` is another release.
pub fn shadowed_nvcc(toolkit: &Toolkit, winner: &Setting, others: &[OtherNvcc]) -> Option<Finding> {
    let describe = |other: &OtherNvcc| {
        let who = other
            .setting
            .as_ref()
            .map_or("`PATH`".to_owned(), Setting::to_string);
        format!(
            "{who} gives CUDA {} ({})",
            other.release,
            other.nvcc.display()
        )
    };
    let differing = others
        .iter()
        .filter(|other| other.release != toolkit.release);
    let differing = text::join(differing.map(describe), ", and ");
    if differing.is_empty() {
        return None;
    }
    let (release, nvcc) = (toolkit.release, toolkit.nvcc.display());
    let message = format!(
        "building with CUDA {release} from `{}`, but {differing}",
        winner.variable()?
    );
    let settle = Step::Set(settings::NVCC, toolkit.nvcc.clone().into());
    let finding = Finding::warning(Code::ShadowedNvcc, message)
        .note(format!("{winner} gives {nvcc}"))
        .note("other crates and tools may pick the other one, and `nvcc --version` may not show the one in use")
        .help(Remedy::new("make them agree, or settle it: ").step(settle).certain());
    Some(finding)
}

/// A note on the candidates that came before the chosen toolkit, leaving out those that cudalock
/// fetched.
pub fn passed_over(toolkit: &Toolkit, earlier: &[Candidate]) -> Option<Finding> {
    let users_own = earlier
        .iter()
        .filter(|candidate| candidate.origin != ToolkitOrigin::Fetched);
    let notes: Vec<String> = users_own.map(Candidate::to_string).collect();
    let message = format!(
        "using nvcc {} ({}), the first that fits",
        toolkit.release,
        toolkit.nvcc.display()
    );
    (!notes.is_empty()).then(|| Finding::remark(Code::Choice, message).with_notes(notes))
}
