//! The Python environment that is active in the user's shell. Nothing is run to find it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::probe::{Env, files};

/// The interpreter of the active Python environment: that of `VIRTUAL_ENV` or `CONDA_PREFIX`, or
/// else the `python` or `python3` on `PATH`.
///
/// Its symlinks are left unresolved, since they lead out of a virtual environment.
pub fn active_environment(env: &Env) -> Option<PathBuf> {
    let search_path = env.folders("PATH");
    // A conda environment need not have a Python at all.
    let activated = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(|name| Some(env.cwd().join(env.raw(name)?)))
        .filter_map(|prefix| interpreter_in(&prefix.join("bin")));
    // Each activation puts its folder first on `PATH`, and leaves the other's variable set.
    let rank = |interpreter: &PathBuf| {
        let mut folders = search_path.iter();
        let position = folders.position(|folder| Some(folder.as_path()) == interpreter.parent());
        position.unwrap_or(usize::MAX)
    };
    activated.min_by_key(rank).or_else(|| {
        search_path.iter().find_map(|folder| {
            let interpreter = interpreter_in(folder)?;
            match folder.parent() {
                Some(pyenv)
                    if files::name(folder) == "shims" && pyenv.join("versions").is_dir() =>
                {
                    chosen_by_pyenv(env, pyenv)
                }
                _ => Some(interpreter),
            }
        })
    })
}

fn interpreter_in(folder: &Path) -> Option<PathBuf> {
    let candidates = ["python", "python3"].map(|name| folder.join(name));
    candidates.into_iter().find(|path| path.is_file())
}

/// The interpreter that the shims below `pyenv` start. There is none for the version `system`,
/// which stands for the next Python on `PATH`.
fn chosen_by_pyenv(env: &Env, pyenv: &Path) -> Option<PathBuf> {
    let choice = match env.setting("PYENV_VERSION") {
        Some(setting) => setting.value,
        None => (env.cwd().ancestors())
            .map(|folder| folder.join(".python-version"))
            .chain([pyenv.join("version")])
            .find_map(|file| fs::read_to_string(file).ok())?,
    };
    let version = choice.split([':', ' ', '\r', '\n']).next()?;
    // `3.12` stands for the newest `3.12.x`.
    let mut installed = files::glob(&pyenv.join("versions"), &format!("{version}.*"));
    files::sort_newest_first(&mut installed);
    installed.insert(0, pyenv.join("versions").join(version));
    installed
        .iter()
        .find_map(|prefix| interpreter_in(&prefix.join("bin")))
}
