//! Crates of one binary that ask for different runtimes.

use std::fmt;

use crate::model::{Code, Finding, Release};

/// The runtime that a crate asks for. It displays as `static 13.0`, for dependents' build scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub release: Release,
    pub shared: bool,
}

impl Choice {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, release) = text.split_once(' ')?;
        Some(Self {
            release: Release::parse(release).ok()?,
            shared: kind == "shared",
        })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            if self.shared { "shared" } else { "static" },
            self.release
        )
    }
}

pub fn disagree(own: &Choice, who: &str, other: &Choice) -> Option<Finding> {
    (own != other).then(|| {
        Finding::warning(
            Code::MultipleRuntimes,
            format!("this library asks for the {own} runtime, but {who} asks for the {other} one"),
        )
        .note(
            "a binary gets only one: the first static runtime on the link line serves every crate",
        )
        .help("settle it for all crates with `CUDALOCK_CUDART` and `CUDALOCK_NVCC`")
    })
}
