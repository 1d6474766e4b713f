//! Which releases of the runtime export which symbols, for remedies that name the right one.

use crate::model::Release;
use crate::read::find;

const TABLE: &str = include_str!("history.txt");

/// The releases that export a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// `None` where the oldest release in the table has it.
    pub first: Option<Release>,
    /// `None` where the newest release in the table has it.
    pub last: Option<Release>,
}

/// The releases on the line of the table that starts with `word`.
fn line(word: &str) -> Option<impl DoubleEndedIterator<Item = Release>> {
    let lead = format!("\n{word} ");
    let rest = &TABLE[find(TABLE.as_bytes(), lead.as_bytes())? + lead.len()..];
    let words = rest.lines().next()?.split(' ');
    Some(words.filter_map(|word| Release::parse(word).ok()))
}

/// The releases that export `symbol`; `None` if no known runtime does.
pub fn span(symbol: &str) -> Option<Span> {
    if !symbol.trim_start_matches('_').starts_with("cuda") {
        return None;
    }
    let (mut all, mut own) = (line("releases")?, line(symbol)?);
    Some(Span {
        first: own.next().filter(|&first| Some(first) != all.next()),
        last: own.next().filter(|&last| Some(last) != all.next_back()),
    })
}

/// Such as "`__cudaPopCallConfiguration` is in 9.2 and later".
pub fn sentence(symbol: &str) -> Option<String> {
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
                sentence(symbol),
                Some(format!("`{symbol}` is in {releases}"))
            );
        }
    }

    #[test]
    fn a_users_own_symbol_has_no_history() {
        for symbol in ["cudaSomething", "cudaMallo", "releases", ""] {
            assert_eq!(span(symbol), None, "{symbol}");
        }
    }
}
