//! Finding the root cause in a traceback or a log, among the texts of the known symptoms.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use cudalock_core::model::text;

use super::paste::{Paste, Pattern};
use super::symptoms::{self, Symptom, Weight};

/// Text that is shorter is part of too many symptoms to stand for one.
const MIN_FRAGMENT_LETTERS: usize = 10;
/// Guesses are made near the end of a log, and not in long lines, which are commands.
const MAX_GUESSES: usize = 2000;
const MAX_GUESSED_LINE_BYTES: usize = 400;

pub struct Recognized {
    pub symptom: &'static Symptom,
    /// The lines of the paste that hold it.
    pub lines: RangeInclusive<usize>,
}

/// What a line is, from the least telling to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LineKind {
    /// Source code that a traceback quotes. It may hold the words of errors that did not happen.
    Source,
    Warning,
    Other,
}

impl LineKind {
    fn of(line: &str) -> Self {
        // IPython and rich number the lines that they quote: `--> 239     raise`, `│ 239 │`.
        let unframed = line.trim_start_matches([' ', '-', '>', '│', '❱']);
        let after_number = unframed.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_numbered = after_number.len() < unframed.len()
            && ["   ", " │", " | "]
                .iter()
                .any(|gap| after_number.starts_with(gap));
        if is_numbered || after_number.trim_start().starts_with("raise ") {
            return Self::Source;
        }
        // CMake reports optional parts that it did not find in its status lines.
        if line.trim_start().starts_with("-- ") {
            return Self::Warning;
        }
        // The first word that tells a severity counts. glog, as in TensorFlow, writes it as one letter.
        let severity = |word: &str| {
            let lower = word.to_ascii_lowercase();
            if lower.ends_with("warning")
                || ["warn", "info"].contains(&lower.as_str())
                || ["W", "I"].contains(&word)
            {
                return Some(Self::Warning);
            }
            (lower.ends_with("error") || lower == "fatal").then_some(Self::Other)
        };
        let mut words = line.split(|c: char| !c.is_ascii_alphanumeric()).take(200);
        words.find_map(severity).unwrap_or(Self::Other)
    }
}

struct Match {
    symptom: &'static Symptom,
    text: &'static str,
    length: usize,
    place: Range<usize>,
}

/// The symptom that best explains `paste`.
///
/// Where two overlap, the longer text is the one that was meant. Of the rest, a cause beats what only
/// follows from one, an error beats a warning, and an earlier line beats a later one: compilers and Python's
/// chained exceptions both print the root first. A guess is made only if all else is harmless.
pub fn recognize(paste: &Paste) -> Option<Recognized> {
    let listed = find(paste, |weight| weight != Weight::Guess);
    let mut matches = Vec::from_iter(without_overlapped(listed));
    if matches
        .iter()
        .all(|found| found.symptom.weight == Weight::Harmless)
    {
        let line_of = |found: &Match| paste.line_at(found.place.start);
        let harmless_lines: BTreeSet<usize> = matches.iter().map(line_of).collect();
        let candidates = find(paste, |weight| weight == Weight::Guess).into_iter();
        let candidates = candidates.filter(|found| !harmless_lines.contains(&line_of(found)));
        matches.extend(with_partners(paste, candidates.collect()));
    }
    let mut kinds = BTreeMap::new();
    let best = matches.into_iter().max_by_key(|found| {
        let line = paste.line_at(found.place.start);
        let kind = *kinds
            .entry(line)
            .or_insert_with(|| LineKind::of(&paste.lines[line]));
        (
            kind != LineKind::Source,
            found.symptom.weight,
            kind,
            Reverse(line),
            found.length,
        )
    })?;
    Some(Recognized {
        symptom: best.symptom,
        lines: paste.line_at(best.place.start)..=paste.line_at(best.place.end - 1),
    })
}

fn find(paste: &Paste, is_wanted: impl Fn(Weight) -> bool) -> Vec<Match> {
    let mut matches = Vec::new();
    for (symptom, text) in texts(is_wanted) {
        let pattern = Pattern::new(text);
        matches.extend(paste.find(&pattern).map(|place| Match {
            symptom,
            text,
            length: pattern.length(),
            place,
        }));
    }
    matches
}

/// Each text of the symptoms whose weight is wanted.
fn texts(
    is_wanted: impl Fn(Weight) -> bool,
) -> impl Iterator<Item = (&'static Symptom, &'static str)> {
    let wanted = symptoms::all()
        .iter()
        .filter(move |symptom| is_wanted(symptom.weight));
    wanted.flat_map(|symptom| {
        symptom
            .texts
            .iter()
            .map(move |text| (symptom, text.as_str()))
    })
}

/// The guesses that have a partner in their line, each with that one's length added to its own.
fn with_partners(paste: &Paste, mut guesses: Vec<Match>) -> impl Iterator<Item = Match> {
    guesses.sort_by_key(|found| Reverse(found.place.start));
    guesses
        .into_iter()
        .take(MAX_GUESSES)
        .filter_map(|mut found| {
            let line = &paste.lines[paste.line_at(found.place.start)];
            if line.len() > MAX_GUESSED_LINE_BYTES || LineKind::of(line) == LineKind::Source {
                return None;
            }
            // The names of folders say nothing of an error.
            let words = line
                .split(' ')
                .filter_map(|word| word.rsplit(['/', '\\']).next());
            let line = Paste::new(&text::join(words, " "));
            let is_there = |pattern: &Pattern| line.find(pattern).next().is_some();
            let partners = found.symptom.partners.iter().map(|text| Pattern::new(text));
            found.length += partners
                .filter(is_there)
                .map(|partner| partner.length())
                .max()?;
            is_there(&Pattern::new(found.text)).then_some(found)
        })
}

fn without_overlapped(mut matches: Vec<Match>) -> impl Iterator<Item = Match> {
    matches.sort_by_key(|found| found.place.start);
    let mut is_overlapped = vec![false; matches.len()];
    for (index, found) in matches.iter().enumerate() {
        let later = matches.iter().enumerate().skip(index + 1);
        for (other_index, other) in
            later.take_while(|(_, other)| other.place.start < found.place.end)
        {
            is_overlapped[index] |= other.length > found.length;
            is_overlapped[other_index] |= found.length > other.length;
        }
    }
    let with_flags = matches.into_iter().zip(is_overlapped);
    with_flags.filter_map(|(found, is_overlapped)| (!is_overlapped).then_some(found))
}

/// The symptom for text that is less than a message: an error's number, or a few words of one.
pub fn recognize_fragment(typed: &str) -> Option<&'static Symptom> {
    if let Some(number) = text::number(text::trim_quotes(typed)) {
        return recognize(&Paste::new(&format!("error {number}"))).map(|found| found.symptom);
    }
    let fragment = Pattern::new(typed);
    if fragment.length() < MIN_FRAGMENT_LETTERS {
        return None;
    }
    let (symptom, _) = texts(|weight| weight != Weight::Guess)
        .find(|(_, text)| Paste::new(text).find(&fragment).next().is_some())?;
    Some(symptom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_text_leads_to_its_own_page_and_advice() {
        let answer = |symptom: &'static Symptom| (&symptom.page, symptom.advice());
        let wrong = texts(|weight| weight != Weight::Guess).filter(|&(symptom, text)| {
            let found = recognize(&Paste::new(text));
            found.map(|found| answer(found.symptom)) != Some(answer(symptom))
        });
        assert_eq!(Vec::from_iter(wrong.map(|(_, text)| text)), [""; 0]);
    }
}
