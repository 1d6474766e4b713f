//! Detecting changes to files from their metadata, without reading them.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// Stands in for the [`stat`](crate::system::files::stat) of a path that is not a file. nvcc's dependency list can hold such
/// paths, because it includes the names in `#line` directives.
pub const ABSENT: &str = "absent";

/// When a file was last written, renamed or given another date.
fn change_time(metadata: &Metadata) -> SystemTime {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let seconds = metadata.ctime().max(0) as u64;
        SystemTime::UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32)
    }
    #[cfg(not(unix))]
    metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH)
}

pub fn changed_since(metadata: &Metadata, start: SystemTime) -> bool {
    let changed = change_time(metadata);
    // Some file systems round times down to one or two seconds, so allow for that.
    let is_coarse = changed
        .duration_since(SystemTime::UNIX_EPOCH)
        .is_ok_and(|since_epoch| since_epoch.subsec_nanos() == 0);
    changed + Duration::from_secs(if is_coarse { 2 } else { 0 }) > start
}

/// Whether the file, folder or symlink at `path` was modified or replaced since `start`.
/// Adding or removing entries of a folder does not count.
pub fn replaced_since(path: &Path, start: SystemTime) -> bool {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return false;
    };
    // Adding or removing an entry sets both the folder's mtime and its ctime. Moving the folder into
    // place sets only its ctime.
    let only_entries_changed =
        metadata.is_dir() && metadata.modified().ok() == Some(change_time(&metadata));
    changed_since(&metadata, start) && !only_entries_changed
}
