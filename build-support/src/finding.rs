//! The public type for a finding.

use std::fmt;
use std::path::Path;

use cudalock_core::model;
pub use cudalock_core::model::Level;

/// One thing that is wrong or worth knowing, with its evidence and its remedy.
///
/// It displays as `error[code]: message` and further lines, with control characters escaped.
/// The accessors return the text as it is.
#[derive(Clone, PartialEq, Eq)]
pub struct Finding {
    inner: model::Finding,
    help_lines: Vec<String>,
}

impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.inner, f)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl Finding {
    pub(crate) fn new(inner: model::Finding) -> Self {
        let help_lines = inner.help_lines();
        Self { inner, help_lines }
    }

    /// The stable name of its kind, such as `release-mismatch`.
    pub fn code(&self) -> &'static str {
        self.inner.code()
    }

    /// How much it matters, after `CUDALOCK_DENY`.
    pub fn level(&self) -> Level {
        self.inner.level()
    }

    /// What happened, in one sentence.
    pub fn message(&self) -> &str {
        self.inner.message()
    }

    /// The file that it is about.
    pub fn path(&self) -> Option<&Path> {
        self.inner.path()
    }

    /// How we know.
    pub fn notes(&self) -> &[String] {
        self.inner.notes()
    }

    /// What to try, best first.
    pub fn remedies(&self) -> &[String] {
        &self.help_lines
    }

    /// A tool's own words, whole.
    pub fn output(&self) -> Option<&str> {
        self.inner.output()
    }
}

impl From<anyhow::Error> for Finding {
    fn from(error: anyhow::Error) -> Self {
        Self::new(error.into())
    }
}
