//! The error that a build ends with.

use std::fmt;

use cudalock_core::model::{self, Code, text};

use crate::finding::{Finding, Level};

/// Why a build stopped: one or more error-level findings, with the warnings and notes met on the way.
///
/// It displays as the findings do.
#[derive(Clone)]
pub struct Error {
    findings: Vec<Finding>,
}

impl Error {
    pub(crate) fn new(findings: Vec<model::Finding>) -> Self {
        Self {
            findings: findings.into_iter().map(Finding::new).collect(),
        }
    }

    /// The code of the first error, such as `toolkit-not-found`.
    pub fn code(&self) -> &'static str {
        let first = self
            .findings
            .iter()
            .find(|finding| finding.level() == Level::Error);
        first.map_or(Code::Io.name(), Finding::code)
    }

    /// Every finding, of every level.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Prints the findings and ends the build script, as [`Build::compile`](crate::Build::compile) does.
    pub fn exit(&self) -> ! {
        eprintln!("\n{self}\n");
        std::process::exit(1)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::join(&self.findings, "\n\n"))
    }
}

/// The same as [`Display`](fmt::Display), so that `unwrap` and `fn main() -> Result` read well.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
