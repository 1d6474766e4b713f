//! An index of the entries in include folders.
//!
//! A survey asks whether each of hundreds of header names exists in each searched folder. Listing
//! every folder once rules out most of those pairs without a system call.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::is_separator;

use crate::model::Package;

/// Subfolders are listed only if more folders than this have one of the same name. Trying a name in
/// a few costs less than listing them, as those of the system are large.
const MAX_TRIED_UNLISTED: usize = 8;

/// Records which folders have an entry of each name. Folders are held by their portable names.
#[derive(Default)]
pub struct FolderListings {
    folders: Vec<String>,
    known: BTreeSet<String>,
    /// For a subfolder such as `detail/`, how many of `folders` have been considered for listing it.
    /// The folders themselves are the empty subfolder.
    listed: BTreeMap<String, usize>,
    /// For a subfolder followed by the name of an entry, the indices of the folders that have it. The
    /// name is in lower case, because some file systems ignore case. An empty name stands for every
    /// name, in a folder that cannot be listed but may still be searchable.
    holders: BTreeMap<String, Vec<usize>>,
}

impl FolderListings {
    pub fn add(&mut self, folder: &str) {
        if self.known.insert(folder.to_owned()) {
            self.folders.push(folder.to_owned());
        }
    }

    /// The folders in which the relative path `name` may exist. It is absent from all others.
    pub fn folders_that_may_hold(&mut self, package: &Package, name: &str) -> Vec<&str> {
        // `None` stands for all folders.
        let mut candidates: Option<Vec<usize>> = None;
        let mut start = 0;
        for component in name.split(is_separator) {
            // Listings omit `.` and `..`, and only ASCII is put in lower case.
            let is_listable = !matches!(component, "" | "." | "..") && component.is_ascii();
            let are_few = candidates
                .as_ref()
                .is_some_and(|indices| indices.len() <= MAX_TRIED_UNLISTED);
            if !is_listable || are_few {
                break;
            }
            let subfolder = &name[..start];
            self.list(package, subfolder, candidates.as_deref());
            let key = format!("{subfolder}{}", component.to_ascii_lowercase());
            let mut indices = self.holders.get(&key).cloned().unwrap_or_default();
            if let Some(unlistable) = self.holders.get(subfolder) {
                indices.extend_from_slice(unlistable);
            }
            candidates = Some(indices);
            start += component.len() + 1;
        }
        match candidates {
            Some(indices) => indices
                .iter()
                .map(|&index| self.folders[index].as_str())
                .collect(),
            None => self.folders.iter().map(String::as_str).collect(),
        }
    }

    /// Lists `subfolder` in those `candidates` that were added since it was last listed.
    fn list(&mut self, package: &Package, subfolder: &str, candidates: Option<&[usize]>) {
        let count = self.folders.len();
        let first = self.listed.get(subfolder).copied().unwrap_or(0);
        if first == count {
            return;
        }
        self.listed.insert(subfolder.to_owned(), count);
        let all: Vec<usize> = (first..count).collect();
        for &index in candidates.unwrap_or(&all) {
            if index < first {
                continue;
            }
            let folder = package.locate(&format!("{}{subfolder}", self.folders[index]));
            match fs::read_dir(folder) {
                Ok(entries) => {
                    for entry in entries.flatten() {
                        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
                        self.add_holder(format!("{subfolder}{name}"), index);
                    }
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(_) => self.add_holder(subfolder.to_owned(), index),
            }
        }
    }

    fn add_holder(&mut self, key: String, index: usize) {
        let indices = self.holders.entry(key).or_default();
        // Two entries of a folder may differ only in case.
        if indices.last() != Some(&index) {
            indices.push(index);
        }
    }
}
