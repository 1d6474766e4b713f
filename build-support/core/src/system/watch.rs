//! The paths that a result depends on.

use std::path::PathBuf;
use std::sync::Arc;

/// A path whose change makes a result out of date. The variant says what counts as a change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watch {
    /// A source or header.
    File(PathBuf),
    /// A program or library. It may be reached through symlinks, and an installer may replace it
    /// with a file that has an older modification time.
    Tool(PathBuf),
    /// An include folder, with the relative names at which a new file in it would shadow a header
    /// that was read.
    Headers(PathBuf, Arc<[String]>),
    /// A folder of sources, in which a new file is a new source.
    Sources(PathBuf),
    /// A path that does not exist, and would change the result if it did.
    Absent(PathBuf),
    /// A folder or a program of the system, which changes with too many packages to be watched by date.
    System(PathBuf),
    /// An input that cannot be watched, so the result is never taken as up to date.
    Always,
}
