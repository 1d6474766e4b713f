//! A folder that looks old to Cargo until one of some missing paths appears.
//!
//! It holds a link to each of them. Cargo passes over a broken link while it walks a folder, and
//! otherwise takes the link's date, which is that of the last run. Broken links stop `cp -rL`, so the
//! folder is kept out of the target folder, as `<home>/watched/<OUT_DIR's digest>/<paths' digest>`. If
//! it is lost, Cargo runs the script once more.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use cudalock_core::formats::entry::digest;
use cudalock_core::system::files;
use cudalock_core::toolkit::fetched;

use crate::cargo::Script;

/// The file that names the `OUT_DIR` for which the folders beside it were made.
const OWNER: &str = "out-dir";

/// Makes the folder and returns its path. `is_first` is true for the first call in this run.
pub fn make_links(
    script: &Script,
    out_dir: &Path,
    absent: &BTreeSet<PathBuf>,
    is_first: bool,
) -> io::Result<PathBuf> {
    let target = script.target_folder().unwrap_or(out_dir);
    if let Ok(home) = fetched::home(&script.env.untracked_copy())
        && !home.starts_with(target)
        && let Ok(parent) = claim_folder(&home.join("watched"), out_dir, is_first)
        && let Ok(folder) = fill(parent.join(name_for(&absent)), absent)
    {
        return Ok(folder);
    }
    // Builds in a sandbox, as with Nix, often have no home to write to.
    let name = format!("cudalock-watched-{}", files::unique_name());
    fill(std::env::temp_dir().join(name), absent)
}

fn name_for(value: &dyn std::fmt::Debug) -> String {
    format!("{:032x}", digest(format!("{value:?}").as_bytes()))
}

/// The folder in `all` for `out_dir`, without what earlier runs left in it.
fn claim_folder(all: &Path, out_dir: &Path, is_first: bool) -> io::Result<PathBuf> {
    let folder = all.join(name_for(&out_dir));
    if !folder.exists() {
        // `cargo clean` does not reach these folders, so each new one removes those that it orphaned.
        for other in files::list(all) {
            let owner = fs::read_to_string(other.join(OWNER)).unwrap_or_default();
            if !owner.is_empty() && !Path::new(&owner).exists() {
                let _ = fs::remove_dir_all(other);
            }
        }
    } else if is_first {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(OWNER), out_dir.as_os_str().as_encoded_bytes())?;
    Ok(folder)
}

/// Makes `folder` with a link to each absent path, and gives it an old date.
fn fill(folder: PathBuf, absent: &BTreeSet<PathBuf>) -> io::Result<PathBuf> {
    fs::create_dir_all(&folder)?;
    #[cfg(unix)]
    for (index, path) in absent.iter().enumerate() {
        match std::os::unix::fs::symlink(path, folder.join(index.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
            // It is there already, or this file system has no links.
            _ => {}
        }
    }
    #[cfg(not(unix))]
    let _ = absent;
    fs::File::open(&folder)?.set_modified(UNIX_EPOCH + Duration::from_secs(1 << 29))?;
    Ok(folder)
}
