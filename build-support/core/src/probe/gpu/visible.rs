//! `CUDA_VISIBLE_DEVICES`, which the driver obeys and `nvidia-smi` does not.

use crate::model::{Gpu, text};
use crate::probe::Env;

pub(super) const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

/// Keeps those of `nvidia-smi`'s GPUs that a program would see. `uuids` lists theirs, one to a line.
pub(super) fn retain(env: &Env, gpus: &mut Vec<Gpu>, uuids: &dyn Fn() -> String) {
    // Unlike other variables, this one is not unset when it is empty: it then hides every GPU.
    if !env.names().any(|name| name == VARIABLE) {
        return;
    }
    let list = env.raw(VARIABLE).unwrap_or_default().to_string_lossy();
    let has_uuids = list.contains("GPU-");
    let uuids = if has_uuids { uuids() } else { String::new() };
    let Some(shown) = positions(&list, gpus.len(), &uuids) else {
        return;
    };
    // nvidia-smi counts in the order of the bus, and CUDA by default puts the fastest GPU first. On
    // Linux, nvidia-smi is asked only where CUDA finds no GPU to count.
    let is_same_order = has_uuids
        || cfg!(target_os = "linux")
        || env.raw("CUDA_DEVICE_ORDER") == Some("PCI_BUS_ID".as_ref());
    if is_same_order || shown.is_empty() {
        *gpus = shown.iter().map(|&index| gpus[index].clone()).collect();
    }
}

/// The positions among `count` GPUs that `list` selects, or `None` where that cannot be told. An
/// entry that names no GPU ends the list, and one that is repeated voids it.
fn positions(list: &str, count: usize, uuids: &str) -> Option<Vec<usize>> {
    let uuids: Vec<&str> = uuids
        .lines()
        .filter(|line| line.starts_with("GPU-"))
        .collect();
    let mut shown = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let position = if entry.starts_with("MIG-") {
            return None;
        } else if entry.starts_with("GPU-") {
            if uuids.len() != count {
                return None;
            }
            // The start of a UUID will do, if only one GPU has it.
            let mut matching = (0..count).filter(|&index| uuids[index].starts_with(entry));
            match (matching.next(), matching.next()) {
                (only, None) => only,
                _ => None,
            }
        } else {
            text::leading_number(entry).map(|index| index as usize)
        };
        match position {
            Some(index) if shown.contains(&index) => return Some(Vec::new()),
            Some(index) if index < count => shown.push(index),
            _ => break,
        }
    }
    Some(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_the_driver_reads_it() {
        let uuids = "GPU-aa11\nGPU-aa22\nGPU-bb33\n";
        for (list, shown) in [
            ("", &[][..]),
            ("-1", &[]),
            ("NoDevFiles", &[]),
            ("2, 0", &[2, 0]),
            ("0,2,-1,1", &[0, 2]),
            ("1,7,0", &[1]),
            ("1,1", &[]),
            ("GPU-bb,GPU-aa22", &[2, 1]),
            ("GPU-aa", &[]),
        ] {
            assert_eq!(positions(list, 3, uuids).unwrap(), shown, "{list}");
        }
        assert_eq!(positions("MIG-cc44", 3, uuids), None);
        assert_eq!(positions("GPU-aa11", 3, ""), None);
    }
}
