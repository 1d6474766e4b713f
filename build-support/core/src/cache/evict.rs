//! Keeping the cache within its size limit.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::model::ParseError;
use crate::model::order;
use crate::system::files;

pub const DEFAULT_LIMIT: u64 = 5 << 30;

/// A temporary file this old belongs to a build that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// Reads `500M`, `2 GB`, `1.5GiB` or a number of bytes. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    let lower = text.to_ascii_lowercase();
    let unit = lower.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: Option<f64> = lower[..lower.len() - unit.len()].parse().ok();
    let unit = unit.trim().trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit);
    let size = number
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power as i32));
    size.map(|bytes| bytes as u64).ok_or(ParseError::NotASize)
}

/// Removes abandoned temporary files, and then the least recently used files until at most `limit`
/// bytes remain.
pub fn trim(cache: &Path, limit: u64) {
    let mut stored = Vec::new();
    for path in files::glob(cache, "entries/*/*")
        .into_iter()
        .chain(files::glob(cache, "history/*"))
    {
        let Ok((size, last_used)) = path
            .metadata()
            .and_then(|metadata| Ok((metadata.len(), metadata.modified()?)))
        else {
            continue;
        };
        // Only temporary files have an extension.
        if path.extension().is_none() {
            stored.push((last_used, size, path));
        } else if last_used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
            let _ = fs::remove_file(path);
        }
    }
    order::sort_by_key(&mut stored, &|(last_used, ..)| *last_used);
    let mut total: u64 = stored.iter().map(|(_, size, _)| size).sum();
    for (_, size, path) in stored {
        if total <= limit {
            break;
        }
        total -= size;
        let _ = fs::remove_file(&path);
        // This fails unless that was the folder's last file.
        let _ = path.parent().map(fs::remove_dir);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for typed in ["1536M", "1.5 GB", "1.5GiB", "1610612736"] {
            assert_eq!(parse_size(typed), Ok(1536 << 20), "{typed}");
        }
        for typed in ["big", "-1G", "1,5G", "5 apples"] {
            assert!(parse_size(typed).is_err(), "{typed}");
        }
    }
}
