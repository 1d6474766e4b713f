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
    let tops = import_library.ancestors().skip(1).take(3);
    let below = ["", "bin", "bin/x64", "bin/x86_64"];
    let mut folders = tops.flat_map(|top| below.map(|it| top.join(it)));
    folders.find_map(|it| in_folder(&it, name))
}

/// The DLL that a program started by hand would take, with words for how, if none is beside the
/// program. Folders below `cargos` are on `PATH` only while Cargo runs something.
pub fn search(env: &Env, name: &str, cargos: Option<&Path>) -> Option<(PathBuf, String)> {
    let windows = env.untracked("SystemRoot").map(PathBuf::from);
    let system = windows.into_iter().flat_map(|it| [it.join("System32"), it]);
    let system = system.map(|it| (it, "found in a system folder, which comes before `PATH`"));
    let mut path = env.folders("PATH");
    path.retain(|folder| cargos.is_none_or(|it| !folder.starts_with(it)));
    let mut folders = system.chain(path.into_iter().map(|it| (it, "found through `PATH`")));
    folders.find_map(|(folder, how)| Some((in_folder(&folder, name)?, how.to_owned())))
}
