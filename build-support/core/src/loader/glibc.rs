//! What differs between builds of glibc's loader: its default folders, subfolders and cache.

use std::path::{Path, PathBuf};

use super::Root;
use crate::formats::{find, find_all, loader_cache, string_at};
use crate::model::{Cpu, text};
use memmap2::Mmap;

pub const CACHE: &str = "/etc/ld.so.cache";

pub struct System {
    cpu: Cpu,
    pub default_folders: Vec<PathBuf>,
    /// The subfolders that are tried in each folder, best first. The last is the empty path, which
    /// stands for the folder itself.
    pub subfolders: Vec<PathBuf>,
    /// What `$LIB` stands for.
    pub lib: String,
    pub glibc_minor: Option<u32>,
    cache: Option<Mmap>,
}

impl System {
    /// Reads the configuration out of the loader's binary. If that is missing or names no folders,
    /// the default folders of all the usual distributions are assumed.
    pub fn read(root: &Root, cpu: Cpu) -> Self {
        let loader = match cpu {
            Cpu::X86_64 => "/lib64/ld-linux-x86-64.so.2",
            Cpu::Aarch64 => "/lib/ld-linux-aarch64.so.1",
            _ => "/lib64/ld64.so.2",
        };
        let loader = root.open(&root.system(loader)).ok();
        let loader = loader.as_deref().unwrap_or_default();
        let folders = built_in_folders(loader).unwrap_or_else(|| {
            let multiarch = format!("lib/{cpu}-linux-gnu");
            let with_and_without_usr = |lib: &str| [format!("/{lib}"), format!("/usr/{lib}")];
            [
                with_and_without_usr(&multiarch),
                with_and_without_usr("lib64"),
                with_and_without_usr("lib"),
            ]
            .concat()
        });
        // `$LIB` is taken from the first default folder: `lib64`, or Debian's
        // `lib/x86_64-linux-gnu`.
        let lib = folders[0].trim_start_matches("/usr").trim_matches('/');
        let glibc_minor = glibc_minor(loader);
        Self {
            cpu,
            glibc_minor,
            default_folders: folders.iter().map(|folder| root.system(folder)).collect(),
            subfolders: subfolders(cpu, glibc_minor.unwrap_or(u32::MAX)),
            lib: lib.to_owned(),
            cache: root.open(&root.system(CACHE)).ok(),
        }
    }

    /// The best file that `ld.so.cache` lists for `name`. Like the loader, this ignores a damaged
    /// cache.
    pub fn cached(&self, name: &str) -> Option<PathBuf> {
        // `ldconfig` marks each entry with `FLAG_ELF_LIBC6` (3) in the low byte, and with the
        // architecture in the byte above.
        let flags = match self.cpu {
            Cpu::X86_64 => 0x0303,
            Cpu::Aarch64 => 0x0a03,
            _ => 0x0503,
        };
        let mut entries = loader_cache::lookup(self.cache.as_deref()?, name).ok()?;
        entries.retain(|entry| entry.flags == flags);
        let entry_in_subfolder = |subfolder: &Path| {
            let is_folder_itself = subfolder.as_os_str().is_empty();
            let candidates = entries
                .iter()
                .filter(|entry| entry.is_tuned != is_folder_itself);
            candidates.map(|entry| path_of(entry.path)).find(|path| {
                path.parent()
                    .is_some_and(|folder| folder.ends_with(subfolder))
            })
        };
        self.subfolders
            .iter()
            .find_map(|subfolder| entry_in_subfolder(subfolder))
    }
}

/// Converts the bytes of a path that is stored in a binary.
pub fn path_of(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// Finds the default folders in the loader's binary, which stores them as consecutive C strings:
/// `/lib64/`, NUL, `/usr/lib64/`, NUL.
fn built_in_folders(loader: &[u8]) -> Option<Vec<String>> {
    let is_folder =
        |string: &&[u8]| string.starts_with(b"/") && string.ends_with(b"/") && string.is_ascii();
    for start in find_all(loader, b"\0/").take(1000) {
        let strings = loader[start + 1..].split(|&byte| byte == 0);
        let folders = strings.take_while(is_folder).take(16);
        let folders: Vec<String> = folders
            .map(|folder| String::from_utf8_lossy(folder).into())
            .collect();
        if folders.first().is_some_and(|first| first.contains("/lib")) {
            return Some(folders);
        }
    }
    None
}

/// glibc's minor version: the 36 in `ld.so (GNU libc) stable release version 2.36.` Loaders before
/// 2.33 have no such text, and count as 2.32.
fn glibc_minor(loader: &[u8]) -> Option<u32> {
    const PREFIX: &[u8] = b"release version 2.";
    let Some(at) = find(loader, PREFIX) else {
        return (!loader.is_empty()).then_some(32);
    };
    text::leading_number(std::str::from_utf8(string_at(loader, at + PREFIX.len())?).ok()?)
}

/// The subfolders that the loader tries, best first. glibc 2.33 added `glibc-hwcaps`, and 2.37
/// dropped the older scheme of `tls` and platform names.
fn subfolders(cpu: Cpu, glibc_minor: u32) -> Vec<PathBuf> {
    let mut subfolders = Vec::new();
    if glibc_minor >= 33 && cpu == Cpu::X86_64 {
        for level in (2..=x86_64_level()).rev() {
            subfolders.push(format!("glibc-hwcaps/x86-64-v{level}").into());
        }
    }
    if glibc_minor < 37 {
        let legacy = [format!("tls/{cpu}"), "tls".into(), cpu.to_string()];
        subfolders.extend(legacy.map(PathBuf::from));
    }
    subfolders.push(PathBuf::new());
    subfolders
}

/// The x86-64 microarchitecture level of this processor, from 1 to 4, as in `x86-64-v3`.
fn x86_64_level() -> u32 {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let levels = [
            has!("sse4.2") && has!("popcnt"),
            has!("avx2") && has!("bmi2") && has!("fma") && has!("movbe"),
            has!("avx512bw") && has!("avx512cd") && has!("avx512dq") && has!("avx512vl"),
        ];
        1 + levels.iter().take_while(|&&reached| reached).count() as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_folders_and_version_are_read_from_the_loader_binary() {
        let loader = b"\0/\0\0/proc/\0\0/lib64/\0/usr/lib64/\0\0stable release version 2.39.\n\0";
        assert_eq!(
            built_in_folders(loader).unwrap(),
            ["/lib64/", "/usr/lib64/"]
        );
        assert_eq!(glibc_minor(loader), Some(39));
    }
}
