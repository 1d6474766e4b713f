//! What a build made.

use std::path::PathBuf;

use super::Config;
use crate::model::Finding;

/// What [`Build::compile`](crate::Build::compile) or one of its kin made. Cargo has already been told.
#[derive(Clone, Debug)]
pub struct Artifacts {
    pub(super) config: Option<Config>,
    pub(super) files: Vec<PathBuf>,
    pub(super) findings: Vec<Finding>,
}

impl Artifacts {
    /// The choices behind it. There are none on docs.rs, or for an editor on a machine with no toolkit,
    /// where nothing is compiled.
    pub fn config(&self) -> Option<&Config> {
        self.config.as_ref()
    }

    /// The archive, or the modules in the order of their sources.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The warnings and notes.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }
}
