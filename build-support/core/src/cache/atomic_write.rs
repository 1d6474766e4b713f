//! Writing a file that other builds may be reading at the same time.

use std::fs;
use std::io;
use std::path::Path;

use crate::system::files;

/// Writes to a temporary name and then renames, so that no reader sees a partial file.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let temporary = path.with_extension(files::unique_name());
    let attempt = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(&temporary, bytes)?;
        fs::rename(&temporary, path)
    };
    // Another build's eviction may remove the folder between these steps. A damaged cache may also
    // have a file where the folder belongs, or a folder where the file belongs.
    let clear_and_retry = |_| {
        let _ = path.parent().map(fs::remove_file);
        let _ = fs::remove_dir(path);
        attempt()
    };
    attempt()
        .or_else(clear_and_retry)
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}
