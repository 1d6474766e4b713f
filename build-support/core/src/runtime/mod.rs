//! The CUDA runtime and NVIDIA's other libraries: finding their files, choosing those to link, and judging
//! what the linker and the loader would take.

pub mod choice;
pub mod driver_stub;
pub mod library;
pub mod library_search;
pub mod linking;
pub mod releases;
pub mod rules;
