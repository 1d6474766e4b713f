//! The gate: reads finished binaries, applies the rules to them, and collects the findings.

mod by_package;
mod context;
mod device_facts;
mod elf_facts;
mod environment;
pub(crate) mod inputs;
mod linked;
mod log;
mod outcome;
mod request;
mod run;
mod unlinked;

pub use inputs::cannot_check;
pub use outcome::{CheckOutcome, LoadedLibrary, PackageOutcome, Verdict};
pub use request::Request;
pub use run::check;
