//! Where Windows keeps and looks for DLLs.

use std::path::{Path, PathBuf};

use crate::model::LibraryOrigin;
use crate::system::{Env, files};

/// The file called `name` in `folder`, ignoring case as Windows does.
fn find_in_folder(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut entries = files::list(folder).into_iter();
    entries.find(|entry| files::name(entry).eq_ignore_ascii_case(name))
}

/// The DLL that was installed with an import library, which is in `lib/x64` or `lib`.
pub fn installed_with(import_library: &Path, name: &str) -> Option<PathBuf> {
    for prefix in import_library.ancestors().skip(1).take(3) {
        for subfolder in ["", "bin", "bin/x64", "bin/x86_64"] {
            if let Some(dll) = find_in_folder(&prefix.join(subfolder), name) {
                return Some(dll);
            }
        }
    }
    None
}

/// The DLL that Windows would load for a program started by hand, and where it was found. This
/// assumes that there is none beside the program. Folders below `ignored` are skipped.
pub fn search(env: &Env, name: &str, ignored: Option<&Path>) -> Option<(PathBuf, LibraryOrigin)> {
    let mut folders = Vec::new();
    if let Some(windows) = env.untracked("SystemRoot").map(PathBuf::from) {
        let system_folders = [windows.join("System32"), windows];
        folders.extend(system_folders.map(|folder| (folder, LibraryOrigin::WindowsFolder)));
    }
    for folder in env.folders("PATH") {
        if ignored.is_none_or(|ignored| !folder.starts_with(ignored)) {
            folders.push((folder, LibraryOrigin::SearchPath("PATH")));
        }
    }
    folders
        .into_iter()
        .find_map(|(folder, origin)| Some((find_in_folder(&folder, name)?, origin)))
}
