//! Collecting findings while a build goes on, and the error that it ends with.

use std::fmt;

use crate::model::{Code, Finding, Level, Policy, order, text};

/// Why a build stopped: one or more error-level findings, with the warnings and notes met on the way.
///
/// It displays as the findings do.
#[derive(Clone)]
pub struct Error {
    /// Errors last, as they are what the eye should end on.
    findings: Vec<Finding>,
}

impl Error {
    /// The code of the first error, such as `toolkit-not-found`.
    pub fn code(&self) -> &'static str {
        let first = self.findings.iter().find(|it| it.is_error());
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

/// The work cannot go on: because of this finding, which no policy can allow, or those collected.
pub struct Stop(Option<Finding>);

impl Stop {
    pub fn is(&self, code: Code) -> bool {
        self.0.as_ref().is_some_and(|it| it.kind() == code)
    }
}

impl From<Finding> for Stop {
    fn from(finding: Finding) -> Self {
        Self(Some(finding))
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Finding::from(error).into()
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    pub policy: Policy,
    list: Vec<Finding>,
}

impl Findings {
    /// Adds findings that the work can go on past, if they are allowed or only for now.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if let Some(finding) = self.policy.apply(finding) {
                self.insist(finding);
            }
        }
    }

    /// Adds a finding that no policy can allow.
    pub fn insist(&mut self, finding: Finding) {
        if !self.list.contains(&finding) {
            self.list.push(finding);
        }
    }

    /// The value, or else nothing, so that independent errors are all found before the next `gate`.
    pub fn keep<T>(&mut self, result: Result<T, Finding>) -> Option<T> {
        result.map_err(|finding| self.insist(finding)).ok()
    }

    /// Stops if there is any error so far.
    pub fn gate(&self) -> Result<(), Stop> {
        if self.list.iter().any(Finding::is_error) {
            Err(Stop(None))
        } else {
            Ok(())
        }
    }

    /// The value with its warnings and notes, unless there is any error.
    pub fn conclude<T>(mut self, result: Result<T, Stop>) -> Result<(T, Vec<Finding>), Error> {
        match result.and_then(|value| self.gate().map(|()| value)) {
            Ok(value) => Ok((value, self.list)),
            Err(Stop(last)) => {
                self.list.extend(last);
                // Advice on starting a program is noise when there will be none.
                self.list
                    .retain(|it| it.kind() != Code::LibraryNotFound || it.level() != Level::Note);
                order::sort_by_key(&mut self.list, Finding::is_error);
                Err(Error {
                    findings: self.list,
                })
            }
        }
    }
}
