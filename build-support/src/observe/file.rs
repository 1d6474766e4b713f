//! The bytes of files that may be gigabytes long, of which little is read.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::path::Path;

/// A file's contents. On Unix they are mapped, so only the pages that are looked at are read.
pub struct Bytes {
    #[cfg(unix)]
    start: *mut libc::c_void,
    #[cfg(unix)]
    length: usize,
    #[cfg(not(unix))]
    bytes: Vec<u8>,
}

// SAFETY: the mapping is read-only, and belongs to this value alone.
unsafe impl Send for Bytes {}
// SAFETY: as above.
unsafe impl Sync for Bytes {}

impl Bytes {
    /// Opens a regular file. Anything else is refused unopened, since a pipe would block.
    pub fn open(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return Err(io::Error::other("it is a folder"));
        }
        if !metadata.is_file() {
            return Err(io::Error::other("it is a pipe or a device, not a file"));
        }
        Self::of(File::open(path)?)
    }

    #[cfg(unix)]
    fn of(file: File) -> io::Result<Self> {
        use std::os::fd::AsRawFd;
        let length = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        let mut start = std::ptr::dangling_mut();
        if length > 0 {
            let (access, sharing) = (libc::PROT_READ, libc::MAP_PRIVATE);
            let anywhere = std::ptr::null_mut();
            // SAFETY: the descriptor is open, and a new mapping touches no memory in use.
            start = unsafe { libc::mmap(anywhere, length, access, sharing, file.as_raw_fd(), 0) };
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(Self { start, length })
    }

    #[cfg(not(unix))]
    fn of(mut file: File) -> io::Result<Self> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut file, &mut bytes)?;
        Ok(Self { bytes })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[cfg(unix)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is readable and this long until it is dropped. Like the loader and
        // the linker, this relies on nobody rewriting a binary in place while it is being read.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.length) }
    }

    #[cfg(not(unix))]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(unix)]
impl Drop for Bytes {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: this is the mapping that `of` made, and no slice of it outlives `self`.
            unsafe { libc::munmap(self.start, self.length) };
        }
    }
}
