//! Collecting findings while work goes on, so that independent errors are all reported at once.

use super::order;
use super::{Code, Finding, Level, Policy};

/// The work cannot go on. This holds the finding that stopped it, which no policy can allow, or
/// `None` if the errors are already in [`Findings`].
#[derive(Debug)]
pub struct Stop(Option<Finding>);

impl Stop {
    pub fn finding(&self) -> Option<&Finding> {
        self.0.as_ref()
    }

    pub fn is(&self, code: Code) -> bool {
        self.0
            .as_ref()
            .is_some_and(|finding| finding.kind() == code)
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

/// The findings collected so far, and the policy that allows or denies them.
#[derive(Debug, Default)]
pub struct Findings {
    pub policy: Policy,
    list: Vec<Finding>,
}

impl Findings {
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.list.iter()
    }

    /// Adds findings after applying the policy, which may drop them or turn them into errors.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if let Some(finding) = self.policy.apply(finding) {
                self.push_unsuppressible(finding);
            }
        }
    }

    /// Adds a finding that no policy can allow.
    pub fn push_unsuppressible(&mut self, finding: Finding) {
        if !self.list.contains(&finding) {
            self.list.push(finding);
        }
    }

    /// Returns the value, or records the error and returns `None`, so that independent errors are
    /// all found before the work stops.
    pub fn ok_or_record<T>(&mut self, result: Result<T, Finding>) -> Option<T> {
        result
            .map_err(|finding| self.push_unsuppressible(finding))
            .ok()
    }

    /// Stops if there is any error so far.
    pub fn stop_if_errors(&self) -> Result<(), Stop> {
        if self.list.iter().any(Finding::is_error) {
            Err(Stop(None))
        } else {
            Ok(())
        }
    }

    /// Returns the value with its warnings and notes, or if there is any error, every finding.
    /// Errors are sorted last, so that they are the last thing printed.
    pub fn conclude<T>(
        mut self,
        result: Result<T, Stop>,
    ) -> Result<(T, Vec<Finding>), Vec<Finding>> {
        match result.and_then(|value| self.stop_if_errors().map(|()| value)) {
            Ok(value) => Ok((value, self.list)),
            Err(Stop(last)) => {
                self.list.extend(last);
                // A failed build makes no program, so drop the note on how the loader finds its
                // libraries.
                self.list.retain(|finding| {
                    finding.kind() != Code::LibraryNotFound || finding.level() != Level::Note
                });
                order::sort_by(&mut self.list, &|a, b| a.is_error().cmp(&b.is_error()));
                Err(self.list)
            }
        }
    }
}
