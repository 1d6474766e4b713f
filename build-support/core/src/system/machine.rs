//! Facts about this machine: its free memory, and the version of its C library.

use std::fs;
use std::path::Path;

use super::Env;

/// The bytes free to this process: the machine's, or less under a cgroup's limit. `None` if unknown.
pub fn available_memory(env: &Env) -> Option<u64> {
    let machine = read_number(&env.system("proc/meminfo"), "MemAvailable:").map(|kib| kib * 1024);
    let groups = fs::read_to_string(env.system("proc/self/cgroup")).unwrap_or_default();
    let limits = groups
        .lines()
        .filter_map(|line| available_in_cgroup(env, line));
    machine.into_iter().chain(limits).min()
}

/// What is left under the tightest limit of a cgroup and its parents. `line` is like `0::/user.slice`.
fn available_in_cgroup(env: &Env, line: &str) -> Option<u64> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    // The line for cgroup v2 has no controllers. Version 1 has a line for each, and other file
    // names.
    let (mount, limit, usage, reclaimable) = match controllers {
        "" => ("", "memory.max", "memory.current", "inactive_file"),
        "memory" => (
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file",
        ),
        _ => return None,
    };
    let mount = env.system("sys/fs/cgroup").join(mount);
    let available_in_group = |group: &Path| {
        let folder = mount.join(group);
        // A group without a limit holds `max` in version 2, which is not a number.
        let limit = read_number(&folder.join(limit), "")?;
        // The usage includes inactive page cache, which the kernel gives up on demand.
        let used = read_number(&folder.join(usage), "").unwrap_or(0);
        let used =
            used.saturating_sub(read_number(&folder.join("memory.stat"), reclaimable).unwrap_or(0));
        Some(limit.saturating_sub(used))
    };
    Path::new(path.trim_start_matches('/'))
        .ancestors()
        .filter_map(available_in_group)
        .min()
}

/// The number that follows `name` on the first line of `file` that starts with `name`.
fn read_number(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

/// The major and minor version of the glibc that this process runs on, if it runs on glibc.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn glibc_version() -> Option<(u32, u32)> {
    // SAFETY: glibc returns a C string that lasts as long as the process.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    let (major, minor) = version.to_str().ok()?.split_once('.')?;
    Some((
        major.parse().ok()?,
        crate::model::text::leading_number(minor)?,
    ))
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn glibc_version() -> Option<(u32, u32)> {
    None
}
