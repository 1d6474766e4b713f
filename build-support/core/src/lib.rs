//! What the `cudalock` build-script library and the `cargo-cudalock` command share.
//!
//! Both depend on this crate's exact release, and anything in it may change. Use `cudalock` instead.
//!
//! It reads none of Cargo's variables and prints no directives. A caller passes in the environment, the
//! platform, its folders and its job slots, and gets back files, link needs, paths to watch and findings.
//!
//! Each module uses only those before it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`model`] | Releases, targets, drivers, origins, findings, and the table of CUDA's libraries |
//! | [`settings`] | Every variable, with its type |
//! | [`formats`] | Bytes or text in, facts out |
//! | [`probe`] | Looks at this machine |
//! | [`python`] | Reads Python environments, and simulates the start-up of a host |
//! | [`rules`] | Facts in, findings out, with no I/O |
//! | [`select`] | Settings and candidates in, a choice out, with no I/O |
//! | [`compile`] | Plans, runs nvcc, caches and verifies |
//! | [`install`] | Fetches a toolkit |
//! | [`resolve`] | Probes, selects, fetches and judges, in the order that a build needs |

pub mod cache;
pub mod compile;
pub mod fleet;
pub mod formats;
pub mod home;
pub mod host_compiler;
pub mod install;
pub mod loader;
pub mod model;
pub mod options;
pub mod python;
pub mod rules;
pub mod runtime;
pub mod selection;
pub mod settings;
pub mod system;
pub mod toolkit;

#[cfg(test)]
mod testing;
