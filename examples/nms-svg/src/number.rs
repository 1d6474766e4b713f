//! Numbers as people and spreadsheets write them: `0.93`, `0,93`, `93%`, `1 234,5`, `1,234.5`.

/// `text` without spaces and apostrophes between thousands, and with a plain minus.
fn plain(text: &str) -> String {
    let kept = text
        .chars()
        .filter(|&c| !c.is_whitespace() && !"'’".contains(c));
    kept.map(|c| if c == '−' { '-' } else { c }).collect()
}

/// Whether `whole` is in groups of three after its first, as in `12,345`.
fn is_grouped(whole: &str, separator: impl Fn(char) -> bool) -> bool {
    let mut groups = whole.trim_start_matches(['-', '+', '−']).split(separator);
    let first = groups.next().unwrap_or_default();
    let is_three_digits =
        |group: &str| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit());
    (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(is_three_digits)
}

/// The decimal mark that `text` must have. `1,234` and `12` could have either.
pub(crate) fn decimal_mark(text: &str) -> Option<char> {
    let text = plain(text);
    let last = text.chars().rfind(|c| ".,".contains(*c))?;
    (!is_grouped(&text, |c| c == last)).then_some(last)
}

/// Reads `text`, given the decimal mark that the file's other numbers show. An error completes a
/// sentence about the text.
pub(crate) fn parse(text: &str, mark: Option<char>) -> Result<f32, String> {
    let (text, divisor) = match text.strip_suffix('%') {
        Some(percent) => (percent.trim_end(), 100.0),
        None => (text, 1.0),
    };
    let mark = match (mark, decimal_mark(text)) {
        (Some(file), Some(own)) if file != own => {
            return Err(format!(
                "has the decimal mark `{own}`, but earlier numbers have `{file}`"
            ));
        }
        (Some(mark), _) | (None, Some(mark)) => mark,
        (None, None) if text.contains(['.', ',']) => {
            return Err(
                "could be in thousands or have decimals; add a decimal, or remove the separator"
                    .to_owned(),
            );
        }
        (None, None) => '.',
    };

    let is_separator = |c: char| c.is_whitespace() || ".,'’".contains(c);
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let well_grouped = !whole.contains(is_separator) || is_grouped(whole, is_separator);
    let whole = plain(whole).replace(is_separator, "");
    let digits = if fraction.is_empty() {
        whole
    } else {
        format!("{whole}.{fraction}")
    };
    match digits.parse::<f64>().map(|value| (value / divisor) as f32) {
        Ok(value) if well_grouped && value.is_finite() => Ok(value),
        _ => Err("is not a finite number".to_owned()),
    }
}
