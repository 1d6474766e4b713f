//! Reading what a build script recorded of its sources. [`commands`] lists the keys.

use std::path::PathBuf;

use anyhow::{Context, Result};
use cudalock_core::formats::commands;
use cudalock_core::formats::fields::Fields;
use cudalock_core::model::{Arch, Release};

/// How one source is compiled.
#[derive(Clone, Default)]
pub struct Compile {
    pub directory: PathBuf,
    pub platform: String,
    pub nvcc: Option<Release>,
    pub system_includes: Vec<PathBuf>,
    pub standard_includes: Vec<PathBuf>,
    /// As a host compiler takes them.
    pub plain_arguments: Vec<String>,
    pub nvcc_flags: Vec<String>,
    pub source: PathBuf,
    /// `None` for plain C++.
    pub arch: Option<Arch>,
}

pub fn parse(text: &str) -> Result<Vec<Compile>> {
    let (mut compiles, mut library) = (Vec::<Compile>::new(), Compile::default());
    let mut is_in_source = false;
    for (key, value) in Fields::parse(text, commands::FORMAT)?.iter() {
        match key {
            "directory" => (library, is_in_source) = (Compile::default(), false),
            "source" => {
                compiles.push(library.clone());
                is_in_source = true;
            }
            _ => {}
        }
        let current = match compiles.last_mut() {
            Some(compile) if is_in_source => compile,
            _ => &mut library,
        };
        match key {
            "directory" => current.directory = value.into(),
            "platform" => current.platform = value.into(),
            "nvcc" => current.nvcc = Some(Release::parse(value)?),
            "system" => current.system_includes.push(value.into()),
            "standard" => current.standard_includes.push(value.into()),
            "plain" => current.plain_arguments.push(value.into()),
            "flag" => current.nvcc_flags.push(value.into()),
            "source" => current.source = current.directory.join(value),
            "arch" => {
                current.arch =
                    Some(Arch::parse(value).with_context(|| format!("`{value}` is no target"))?)
            }
            _ => {}
        }
    }
    Ok(compiles)
}
