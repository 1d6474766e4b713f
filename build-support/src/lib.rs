//! Compile CUDA from a build script. If the build passes, the kernels load; if they would not, it
//! fails first and says what to change.
//!
//! ```no_run
//! // In `main` of build.rs. No link lines and no rerun lines are needed.
//! cudalock::Build::new().file("cuda/nms.cu").compile("kernels");
//! ```
//!
//! That call finds nvcc and a host compiler that it supports, checks its release against the runtime
//! that the final binary will link and load, picks `-gencode` for this machine's GPUs, compiles what
//! is not in the cache, verifies the objects' symbols, and links the very files that it verified.
//!
//! [`Build`] has the options, and [`Build::resolve`] the choices with nothing compiled. Whoever builds
//! your crate can override them:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CUDALOCK_NVCC` | The compiler; `off` means that there is none |
//! | `CUDALOCK_ARCHS` | Targets, such as `8.0;9.0+PTX` or `portable` |
//! | `CUDALOCK_CUDART` | `static`, `shared`, or the path of a libcudart or of its folder |
//! | `CUDALOCK_HOST` | What will load this crate, such as a Python interpreter with torch |
//! | `CUDALOCK_INSTALL` | Permission to fetch a toolkit when none fits: a release, or `auto` |
//!
//! The repository's `docs/settings.md` has them all, and `docs/findings.md` explains every finding.

// Some of what the two share is used by the command alone.
#![cfg_attr(not(feature = "command"), allow(dead_code, unused_imports))]
// The public API is the same without the feature, and its documentation is checked there.
#![cfg_attr(feature = "command", allow(missing_docs))]

mod build;
#[cfg(feature = "command")]
mod gate;
mod judge;
mod model;
mod observe;
mod read;
mod report;

pub use build::{Artifacts, Build, Config, Error, embed_runtime_path};
pub use model::{Finding, Level, Release, Targets};

/// The inner workings, for `cargo-cudalock` of the very same release. Anything here may change.
#[cfg(feature = "command")]
#[doc(hidden)]
pub mod internal {
    pub mod build {
        pub use crate::build::*;
    }
    pub mod gate {
        pub use crate::gate::*;
    }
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
