//! `explain`: a page of the manual, by its code or by an error as it was printed.

pub mod named_files;
pub mod paste;
pub mod recognition;
pub mod symptoms;
