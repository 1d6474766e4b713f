//! The cache key: the inputs of a compile that are known before it runs.

use crate::formats::entry::{Digest, digest};

/// What a result depends on. The parts have names so that the history can tell the user which
/// of them changed.
#[derive(Clone, Debug)]
pub struct Key {
    /// Identifies the unit. It stays the same when the unit's inputs change.
    pub(crate) unit: Digest,
    pub(crate) parts: Vec<(&'static str, Digest)>,
}

impl Key {
    pub fn new(unit: String) -> Self {
        Self {
            unit: digest(unit.as_bytes()),
            parts: Vec::new(),
        }
    }

    pub fn with(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.parts.push((name, digest(value.as_ref())));
        self
    }

    pub fn digest(&self) -> Digest {
        let mut bytes = self.unit.to_le_bytes().to_vec();
        for (_, part) in &self.parts {
            bytes.extend_from_slice(&part.to_le_bytes());
        }
        digest(&bytes)
    }
}
