//! Text as people type it, and text made safe to show or paste.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::path::Path;

const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// Removes what surrounds a value by accident: white space, a byte order mark, matching quotes.
pub fn trim_quotes(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let unquoted = QUOTES
        .iter()
        .find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    unquoted.map_or(text, trim_quotes)
}

/// The items of a list, whichever usual separators, quotes or brackets it is written with.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ",;|[]\"'“”‘’\u{feff}".contains(c))
        .filter(|item| !item.is_empty())
}

/// Parses ASCII digits alone; `str::parse` would also take a sign.
pub fn number(text: &str) -> Option<u32> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

/// The number that `text` starts with.
pub fn leading_number(text: &str) -> Option<u32> {
    number(text.split(|c: char| !c.is_ascii_digit()).next()?)
}

/// What a mistyped word may have meant. It displays as "; did you mean `x`?", or as nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suggestion(pub Option<String>);

impl Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(word) => write!(f, "; did you mean `{word}`?"),
            None => Ok(()),
        }
    }
}

/// The choice that `typed` nearly is, if any.
pub fn suggestion<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> Suggestion {
    let typed = typed.to_ascii_lowercase();
    let tolerance = (typed.chars().count() / 3).clamp(1, 3);
    let (mut least, mut closest) = (tolerance + 1, None);
    for choice in choices {
        let distance = edit_distance(&typed, &choice.to_ascii_lowercase());
        if distance < least {
            (least, closest) = (distance, Some(choice.to_owned()));
        }
    }
    Suggestion(closest)
}

/// How many insertions, removals, replacements and swaps of neighbours turn `a` into `b`.
fn edit_distance(a: &str, b: &str) -> usize {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    // Only the last two rows of the table are kept; a swap of neighbours looks two rows back.
    let mut second_previous: Vec<usize> = Vec::new();
    let mut previous: Vec<usize> = (0..=b.len()).collect();
    for i in 0..a.len() {
        let mut row = vec![i + 1];
        for j in 0..b.len() {
            let replace = previous[j] + usize::from(a[i] != b[j]);
            let mut best = replace.min(previous[j + 1] + 1).min(row[j] + 1);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                best = best.min(second_previous[j - 1] + 1);
            }
            row.push(best);
        }
        second_previous = std::mem::replace(&mut previous, row);
    }
    previous[b.len()]
}

/// Whether `c` could end a line, drive a terminal or reorder the text around it.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` as one harmless line: control characters are written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let needs_escape = |c| c != '\t' && is_control(c);
    if !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut line = String::new();
    for c in text.chars() {
        if needs_escape(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    Cow::Owned(line)
}

/// Text from a file or a user, made harmless to a terminal and to a CI runner that reads the log.
///
/// Runners act on `##[` anywhere in a line. They also act on `::` at the start of a line, which the
/// caller must prevent.
pub fn safe(text: impl Display) -> String {
    printable(&text.to_string()).replace("##[", "## [")
}

/// `text` as one word of a POSIX shell, for remedies that are meant to be pasted.
pub fn shell_word(text: impl Display) -> String {
    let text = text.to_string();
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+=:@%".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// The items, with `separator` between them.
pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    // This has dozens of instances, and a loop costs far less to compile than `collect`.
    let mut texts = Vec::new();
    for item in items {
        texts.push(format!("{item}"));
    }
    texts.join(separator)
}

/// A file's name, for a message whose notes give the path.
pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .display()
        .to_string()
}

/// A note for each of the first `most` items, and one for how many more there are.
pub fn first_few<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> Vec<String> {
    let (mut notes, mut more) = (Vec::new(), 0);
    for item in items {
        if notes.len() < most {
            notes.push(format!("{item}"));
        } else {
            more += 1;
        }
    }
    if more > 0 {
        notes.push(format!("and {more} more"));
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accidents_around_a_value_are_removed() {
        assert_eq!(trim_quotes("\u{feff} \"'a b' \"\r\n"), "a b");
        assert_eq!(trim_quotes("it's"), "it's");
        assert_eq!(trim_quotes("\""), "\"");
    }

    #[test]
    fn only_near_misses_get_a_suggestion() {
        let choices = ["static", "shared"];
        assert_eq!(
            suggestion("Sahred", choices).to_string(),
            "; did you mean `shared`?"
        );
        assert_eq!(suggestion("banana", choices), Suggestion(None));
    }

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(printable("a\n\x1b[2Jé\u{202e}"), r"a\n\u{1b}[2Jé\u{202e}");
    }

    #[test]
    fn shell_words_are_quoted_only_when_needed() {
        assert_eq!(shell_word("/opt/cuda-12.4"), "/opt/cuda-12.4");
        assert_eq!(shell_word("it's $(x)"), r"'it'\''s $(x)'");
    }
}
