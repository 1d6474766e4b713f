//! The gate, as its users run it: on real nvcc's code, real runtimes, and small libraries from gcc.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod devices;
mod formats;
mod hosts;
mod inputs;
mod large;
mod libraries;
mod random_trees;
mod tiny_elf;
mod workspace;
mod world;
