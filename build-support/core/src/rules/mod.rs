//! The checks that several subjects or the gate share: facts in, findings out, with no I/O. A check of one
//! subject alone is in that subject's module.
//!
//! A rule that the build and the gate share reaches the same verdict for both. Its [`Subject`]
//! selects only the wording and the remedies, since the author of a build and the user of a binary
//! can change different things.

pub mod coverage;
pub mod driver;
pub mod flags;
pub mod link;
pub mod objects;
pub mod ptx;
pub mod remedies;
pub mod reruns;

pub use remedies::Subject;
