//! The `compile-commands` subcommand, which tells clangd how to read a workspace's CUDA sources.

pub mod clang;
pub mod headers;
pub mod recorded;
