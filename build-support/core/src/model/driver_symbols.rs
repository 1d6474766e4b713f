//! The driver's functions, and the release that introduced each. A driver never drops one.

use std::sync::LazyLock;

use super::Release;
use super::symbols::{Span, Table};

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::read(include_str!("driver_symbols.txt")));

fn span(symbol: &str) -> Option<Span> {
    // Most builds call no function of the driver's, and so never read the table.
    if !symbol.strip_prefix("cu")?.starts_with(char::is_uppercase) {
        return None;
    }
    TABLE.span(symbol)
}

/// Whether a known driver exports `symbol`. A user's own `cuSomething` is not the driver's.
pub fn is_driver_function(symbol: &str) -> bool {
    span(symbol).is_some()
}

/// The release that introduced `symbol`; `None` if every driver in the table has it, or none does.
pub fn introduced(symbol: &str) -> Option<Release> {
    span(symbol)?.first
}

/// The oldest release whose driver has all of its functions that are among `symbols`.
pub fn release_needed(symbols: &[&str]) -> Option<Release> {
    symbols.iter().filter_map(|symbol| introduced(symbol)).max()
}

/// The oldest release whose driver has every function of `release`. Some releases add none.
pub fn release_with_all_of(release: Release) -> Option<Release> {
    let firsts = TABLE.first_words().filter_map(introduced);
    firsts.filter(|&first| first <= release).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_of_a_function_has_its_own_release() {
        for (symbol, release) in [
            ("cuMemAllocAsync_ptsz", Release::new(11, 2)),
            ("cuGetProcAddress", Release::new(11, 3)),
            ("cuGetProcAddress_v2", Release::new(12, 0)),
            ("cuGreenCtxCreate", Release::new(12, 4)),
            ("cuEventElapsedTime_v2", Release::new(12, 8)),
        ] {
            assert_eq!(introduced(symbol), Some(release), "{symbol}");
        }
    }

    #[test]
    fn the_newest_function_decides_and_other_names_do_not_count() {
        let old = ["cuInit", "cuMemAlloc_v2", "cuMyHelper", "releases"];
        assert_eq!(release_needed(&old), None);
        let mixed = ["cuInit", "cuGreenCtxCreate", "cuLaunchKernelEx"];
        assert_eq!(release_needed(&mixed), Some(Release::new(12, 4)));
    }
}
