//! Collects findings while a check runs, so that each is reported once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cudalock_core::model::{Finding, Fleet, Release};

use super::outcome::CheckOutcome;
use crate::packages::PackageFacts;
use crate::packages::PackageId;
use crate::rules::opened::Opener;
use crate::rules::{Cause, Fault};

/// The outcome of a check in progress, which drops duplicate findings.
#[derive(Default)]
pub(super) struct CheckLog {
    /// All but the findings, which are made of `faults` at the end.
    pub(super) outcome: CheckOutcome,
    pub(super) faults: Vec<Fault>,
    /// The package that is being loaded, to which new faults are put down.
    pub(super) package: Option<PackageId>,
    pub(super) packages: PackageFacts,
    /// The `Debug` text of every key that has been passed to `first_mention`.
    mentioned: BTreeSet<String>,
    /// The files that open libraries with `dlopen` which could not be judged.
    pub(super) openers: Vec<Opener>,
    /// The fleet as each product with cudarc meets it, since it may load a compatibility driver.
    pub(super) fleets_of_cudarcs: BTreeMap<PathBuf, Fleet>,
}

impl CheckLog {
    /// Records `subject`, and returns whether it had not been recorded before.
    pub(super) fn first_mention(&mut self, subject: impl std::fmt::Debug) -> bool {
        self.mentioned.insert(format!("{subject:?}"))
    }

    pub(super) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.faults.iter().map(|fault| &fault.finding)
    }

    pub(super) fn add(&mut self, faults: impl IntoIterator<Item = impl Into<Fault>>) {
        for fault in faults.into_iter().map(Into::into) {
            if self.first_mention(&fault.finding) {
                self.push(fault);
            }
        }
    }

    /// Adds a fault, unless one of its kind and level has been made about `cause`.
    pub(super) fn add_once_per_cause(
        &mut self,
        cause: impl std::fmt::Debug,
        fault: Option<impl Into<Fault>>,
    ) {
        if let Some(fault) = fault.map(Into::into)
            && self.first_mention((cause, fault.finding.kind(), fault.finding.level()))
        {
            self.push(fault);
        }
    }

    /// Adds `driver-too-old` for a release. Many files of a package may need the same one, and one
    /// finding covers them all.
    pub(super) fn add_driver_too_old(&mut self, found: Option<(Option<Release>, Finding)>) {
        if let Some((release, finding)) = found {
            let fault = Fault::new(finding, release.map(Cause::DriverFor));
            self.add_once_per_cause((self.package, release), Some(fault));
        }
    }

    fn push(&mut self, fault: Fault) {
        let package = self.package;
        self.faults.push(Fault { package, ..fault });
    }

    /// Records that the file at `path` opens `libraries`, if there are any, and that they were not judged.
    pub(super) fn add_opener(&mut self, path: &Path, libraries: Vec<String>) {
        if !libraries.is_empty() && self.first_mention(("opener", path)) {
            let path = path.to_owned();
            self.openers.push(Opener { path, libraries });
        }
    }

    /// Records that something could not be checked.
    pub(super) fn refuse(&mut self, refusal: Finding) {
        if self.first_mention(&refusal) {
            self.outcome.refusals.push(refusal);
        }
    }
}
