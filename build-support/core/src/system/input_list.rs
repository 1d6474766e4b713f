//! The paths that a build script watched, each with its state when the script ran.
//!
//! Cargo compares dates, and so misses content that arrives with an old one. A workspace `check` holds this
//! list against the disk. If anything differs it removes the list, which the script also watches. The script
//! then runs again, and its cache compares content.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf, is_separator};

use anyhow::{Context, Result};

use super::{Watch, files};
use crate::formats::entry::{Digest, digest};
use crate::formats::fields::{Fields, Writer};

/// The list's path, relative to the build script's output folder.
pub const FILE: &str = "cudalock/inputs";

const FORMAT: u32 = 1;

/// Changes when a file is written or replaced, when a folder gains or loses a name, when a link on the way
/// leads elsewhere, and when the path comes or goes.
fn state(path: &Path) -> Digest {
    let Ok(metadata) = fs::metadata(path) else {
        return 0;
    };
    if !metadata.is_dir() {
        return digest(files::stat(&metadata).as_bytes());
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let names = entries.map(|entry| digest(entry.file_name().as_encoded_bytes()));
    names.fold(1, Digest::wrapping_add)
}

#[derive(Default)]
pub struct InputList(Vec<(Digest, String)>);

impl InputList {
    /// Notes the present state of what is `watched`, except in the script's own `out_dir`.
    pub fn add(&mut self, watched: &[Watch], out_dir: &Path) {
        for watch in watched {
            let paths = match watch {
                Watch::File(path)
                | Watch::Tool(path)
                | Watch::Absent(path)
                | Watch::System(path) => {
                    vec![path.clone()]
                }
                Watch::Headers(folder, names) => folders_on_the_way(folder, names),
                Watch::Sources(folder) => files::glob(folder, "**"),
                Watch::Always => Vec::new(),
            };
            for path in paths {
                if let Some(name) = path.to_str()
                    && !Path::new(name).starts_with(out_dir)
                {
                    self.0.push((state(&path), name.to_owned()));
                }
            }
        }
    }

    pub fn encode(&self) -> String {
        let mut text = Writer::new(FORMAT);
        for (state, path) in &self.0 {
            text.put("path", format_args!("{state:x} {path}"));
        }
        text.finish()
    }

    pub fn decode(text: &str) -> Result<Self> {
        let mut list = Self::default();
        for line in Fields::parse(text, FORMAT)?.all("path") {
            let (state, path) = line.split_once(' ').context("a path has no state")?;
            list.0
                .push((Digest::from_str_radix(state, 16)?, path.to_owned()));
        }
        Ok(list)
    }

    /// The first path that is no longer as it was.
    pub fn first_changed(&self) -> Option<&Path> {
        let mut paths = self.0.iter().map(|(then, path)| (*then, Path::new(path)));
        Some(paths.find(|(then, path)| state(path) != *then)?.1)
    }
}

/// `folder`, and those of its subfolders in which a part of one of the relative `names` would appear.
fn folders_on_the_way(folder: &Path, names: &[String]) -> Vec<PathBuf> {
    let mut subfolders = BTreeSet::new();
    for name in names {
        let mut rest = name.as_str();
        while let Some(end) = rest.rfind(is_separator) {
            rest = &rest[..end];
            subfolders.insert(rest);
        }
    }
    let existing = subfolders.iter().map(|name| folder.join(name));
    let existing = existing.filter(|path| path.is_dir());
    existing.chain([folder.to_owned()]).collect()
}
