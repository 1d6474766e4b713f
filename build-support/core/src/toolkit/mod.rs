//! CUDA toolkits: finding them, asking each about itself, choosing one, and judging the choice.

pub mod choice;
pub mod fetched;
pub mod fetched_libraries;
pub mod installation;
pub mod nvcc_search;
pub mod rules;
