//! Fetching a matching set of NVIDIA's own packages, through the installers that the user has.

mod download;
mod fetch;
mod installers;
pub mod libraries;
pub mod offline;
pub mod on_demand;
mod progress;

pub use fetch::{LICENCE, fetch};
pub use progress::Progress;
