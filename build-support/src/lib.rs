//! Compile CUDA from a build script.

// Some of what the two share is used by the command alone.
#![cfg_attr(not(feature = "command"), allow(dead_code, unused_imports))]
// The public API is the same without the feature, and its documentation is checked there.
#![cfg_attr(feature = "command", allow(missing_docs))]

mod judge;
mod model;
mod observe;
mod read;
mod report;

pub use model::{Finding, Level, Release, Targets};

/// The inner workings, for `cargo-cudalock` of the very same release. Anything here may change.
#[cfg(feature = "command")]
#[doc(hidden)]
pub mod internal {
    pub mod judge {
        pub use crate::judge::*;
    }
    pub mod model {
        pub use crate::model::*;
    }
    pub mod observe {
        pub use crate::observe::*;
    }
    pub mod read {
        pub use crate::read::*;
    }
    pub mod report {
        pub use crate::report::*;
    }
}

/// Settings that make a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
