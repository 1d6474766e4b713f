//! Where Windows keeps and looks for DLLs.

use std::path::{Path, PathBuf};

use super::{Env, files};

/// Windows ignores the case of a file's name.
fn in_folder(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut entries = files::list(folder).into_iter();
    entries.find(|it| files::name(it).eq_ignore_ascii_case(name))
}

/// The DLL that was installed with an import library, which is in `lib/x64` or `lib`.
pub fn installed_with(import_library: &Path, name: &str) -> Option<PathBuf> {
    for top in import_library.ancestors().skip(1).take(3) {
        for below in ["", "bin", "bin/x64", "bin/x86_64"] {
            if let Some(dll) = in_folder(&top.join(below), name) {
                return Some(dll);
            }
        }
    }
    None
}

/// The DLL that a program started by hand would take, with words for how, if none is beside the
/// program. Folders below `cargos` are on `PATH` only while Cargo runs something.
pub fn search(env: &Env, name: &str, cargos: Option<&Path>) -> Option<(PathBuf, String)> {
    let mut folders = Vec::new();
    if let Some(windows) = env.untracked("SystemRoot").map(PathBuf::from) {
        let how = "found in a system folder, which comes before `PATH`";
        folders.extend([(windows.join("System32"), how), (windows, how)]);
    }
    for folder in env.folders("PATH") {
        if cargos.is_none_or(|it| !folder.starts_with(it)) {
            folders.push((folder, "found through `PATH`"));
        }
    }
    folders
        .into_iter()
        .find_map(|(folder, how)| Some((in_folder(&folder, name)?, how.to_owned())))
}
