//! A variant's macros of one letter, such as `-DT=float`.
//!
//! nvcc includes `cuda_runtime.h` ahead of every source, and its templates have parameters named `T`. So
//! these macros go into a header that is included after it.

use std::fs;

use anyhow::{Context, Result};

use crate::formats::entry::digest;
use crate::formats::flags::Flags;
use crate::model::{Package, text};

/// The lines that stand for a flag, if it defines such a macro. nvcc would split a value at a comma.
pub fn definition(flag: &str) -> Option<String> {
    let rest = flag.strip_prefix("-D")?;
    let (name, value) = rest.split_once('=').unwrap_or((rest, "1"));
    let is_letter = matches!(name.as_bytes(), [letter] if letter.is_ascii_alphabetic());
    let is_plain = !value.contains([',', '\\']) && !value.contains(text::is_control);
    (is_letter && is_plain).then(|| format!("#undef {name}\n#define {name} {value}\n"))
}

/// Makes `flags` include a header of these `definitions`.
pub fn include(definitions: &str, package: &Package, flags: &mut Flags) -> Result<()> {
    let folder = package.out_dir.join("cudalock").join("macros");
    let name = format!("cudalock_{:x}.h", digest(definitions.as_bytes()));
    let path = folder.join(&name);
    if fs::read(&path).ok().as_deref() != Some(definitions.as_bytes()) {
        let written = fs::create_dir_all(&folder).and_then(|()| fs::write(&path, definitions));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    flags.includes.push(folder.to_string_lossy().into_owned());
    flags.rest.extend(["-include".to_owned(), name]);
    Ok(())
}
