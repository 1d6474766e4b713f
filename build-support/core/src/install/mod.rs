//! Fetching a matching set of NVIDIA's own packages, through the installers that the user has.

mod download;
mod fetch;
pub mod home;
mod installers;
pub mod libraries;
mod progress;

pub use fetch::{LICENCE, fetch};
pub use progress::Progress;
