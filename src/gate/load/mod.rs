//! Loading: opens each input in the model of glibc's loader, or reads it as it is, and gives facts.
//!
//! This is the part of the gate that knows ELF. It reads files and words no finding, other than the
//! refusal of a file that cannot be read.

mod context;
mod device;
mod opened;
mod process;
mod schedule;
mod symbols;
mod torch;
mod unlinked;

pub(super) use context::{Gate, Survey};
pub(super) use schedule::load_all;
