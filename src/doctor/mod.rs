//! `doctor`: what this machine has, and what a build would pick from it and why.

pub mod diagnosis;
mod torch;
