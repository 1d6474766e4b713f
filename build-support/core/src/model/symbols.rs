//! Which library a symbol belongs to, and which releases of the runtime export it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::libraries::{self, DRIVER, RUNTIME};
use super::{Release, order};

/// What a device link defines for each object that has relocatable device code.
pub const DEVICE_LINK_PREFIX: &str = "__cudaRegisterLinkedBinary";

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::read(include_str!("runtime_symbols.txt")));

/// A table that `scripts/symbol_history.py` wrote, with each line under its first word: a symbol with
/// its first release and perhaps its last, or `releases` with all that the table tells apart.
pub(super) struct Table(BTreeMap<&'static str, &'static str>);

impl Table {
    pub(super) fn read(text: &'static str) -> Self {
        Self(order::map_of(
            text.lines().filter_map(|line| line.split_once(' ')),
        ))
    }

    pub(super) fn first_words(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// The releases on the line that starts with `word`.
    fn releases_on_line(&self, word: &str) -> Option<impl DoubleEndedIterator<Item = Release>> {
        let words = self.0.get(word)?.split(' ');
        Some(words.filter_map(|word| Release::parse(word).ok()))
    }

    pub(super) fn span(&self, symbol: &str) -> Option<Span> {
        let mut bounds = self.releases_on_line(symbol)?;
        let mut all_releases = self.releases_on_line("releases")?;
        Some(Span {
            first: bounds
                .next()
                .filter(|&first| Some(first) != all_releases.next()),
            last: bounds
                .next()
                .filter(|&last| Some(last) != all_releases.next_back()),
        })
    }
}

/// Whether `symbol` is the runtime's to provide. A user's own `cudaSomething` is not.
///
/// The table cannot know the functions of a later release. `is_attested` is asked about those: whether
/// the runtime's headers declare the name, or a binary imports it from a runtime.
pub fn is_runtime_symbol(symbol: &str, is_attested: impl FnOnce() -> bool) -> bool {
    if symbol.starts_with("__cuda") {
        return !symbol.starts_with(DEVICE_LINK_PREFIX);
    }
    symbol.starts_with("cuda") && (span(symbol).is_some() || is_attested())
}

/// The library whose functions are named like `symbol`, of those in the table and `others`.
pub fn library_named_like<'a>(symbol: &str, others: &[&'a str]) -> Option<&'a str> {
    let known = libraries::offered().filter_map(|library| Some((library.name, library.prefix?)));
    let unknown = others
        .iter()
        .filter(|name| libraries::named(name).is_none());
    let has_prefix = |(_, prefix): &(&str, &str)| {
        let rest = symbol.strip_prefix(prefix);
        rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let candidates = known
        .chain(unknown.map(|&name| (name, name)))
        .filter(has_prefix);
    // The longest prefix wins: `cublasLtCreate` belongs to cuBLASLt, not to cuBLAS.
    let (library, _) = candidates.max_by_key(|(_, prefix)| prefix.len())?;
    Some(library)
}

/// The library of NVIDIA's that must provide `symbol`, of those in the table and `others`.
///
/// A name alone proves nothing, since the user's own `cublasHelper` may come from any crate. So
/// `declares` is asked whether a library's headers have it.
pub fn owner<'a>(
    symbol: &str,
    others: &[&'a str],
    declares: impl Fn(&str) -> bool,
) -> Option<&'a str> {
    if is_runtime_symbol(symbol, || declares(RUNTIME)) {
        return Some(RUNTIME);
    }
    library_named_like(symbol, others).filter(|&library| library != RUNTIME && declares(library))
}

/// Whether `symbol` is named like a function of the driver's, or of its management library.
pub fn looks_like_driver_symbol(symbol: &str) -> bool {
    library_named_like(symbol, &["nvml"]).is_some_and(|library| [DRIVER, "nvml"].contains(&library))
}

/// The releases that export a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// `None` where the oldest release in the table has it.
    pub first: Option<Release>,
    /// `None` where the newest release in the table has it.
    pub last: Option<Release>,
}

/// The releases that export `symbol`; `None` if no known runtime does.
pub fn span(symbol: &str) -> Option<Span> {
    if !symbol.trim_start_matches('_').starts_with("cuda") {
        return None;
    }
    TABLE.span(symbol)
}

/// Such as "`__cudaPopCallConfiguration` is in 9.2 and later".
pub fn history(symbol: &str) -> Option<String> {
    let Span { first, last } = span(symbol)?;
    let releases = match (first, last) {
        (Some(first), Some(last)) if first == last => format!("{first} alone"),
        (Some(first), Some(last)) => format!("{first} to {last}"),
        (Some(first), None) => format!("{first} and later"),
        (None, Some(last)) => format!("{last} and earlier"),
        (None, None) => "every release".to_owned(),
    };
    Some(format!("`{symbol}` is in {releases}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_names_the_releases() {
        for (symbol, releases) in [
            ("__cudaPopCallConfiguration", "9.2 and later"),
            ("cudaStreamGetDevice", "12.8 and later"),
            ("cudaGetDeviceProperties_v2", "12.0 to 12.9"),
            ("cudaThreadExit", "12.9 and earlier"),
            ("cudaMalloc", "every release"),
        ] {
            assert_eq!(
                history(symbol),
                Some(format!("`{symbol}` is in {releases}"))
            );
        }
    }

    #[test]
    fn a_name_is_the_runtimes_by_its_prefix_the_table_or_other_evidence() {
        // The name, whether it is attested, and the verdict.
        for (symbol, is_attested, expected) in [
            ("__cudaLaunchKernel", false, true),
            ("__cudaRegisterLinkedBinary_1_k_cu", true, false),
            ("cudaGetDeviceProperties_v2", false, true),
            ("cudaFromALaterRelease", true, true),
            ("cudaMyHelper", false, false),
            ("malloc", true, false),
        ] {
            assert_eq!(
                is_runtime_symbol(symbol, || is_attested),
                expected,
                "{symbol}"
            );
        }
    }

    #[test]
    fn another_librarys_name_needs_its_header() {
        let declared = |symbol| owner(symbol, &["cutensor"], |_| true);
        assert_eq!(declared("cublasLtCreate"), Some("cublasLt"));
        assert_eq!(declared("cuInit"), Some("cuda"));
        assert_eq!(declared("cutensorCreate"), Some("cutensor"));
        assert_eq!(declared("curious"), None);
        assert_eq!(owner("cublasHelper", &[], |_| false), None);
    }

    #[test]
    fn a_users_own_symbol_has_no_history() {
        for symbol in ["cudaSomething", "cudaMallo", "releases", ""] {
            assert_eq!(span(symbol), None, "{symbol}");
        }
    }
}
