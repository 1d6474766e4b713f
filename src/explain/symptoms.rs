//! The error texts that `explain` knows, which `symptoms.toml` lists and describes.

use std::sync::LazyLock;

use cudalock_core::model::text;
use serde::Deserialize;

/// How much a text says of the cause, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    Harmless,
    /// A word that counts only beside one of its [partners](Symptom::partners).
    Guess,
    /// It follows from this cause, and from others too.
    Consequence,
    Cause,
}

/// Texts that tools print, and that mean the same.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symptom {
    /// The code of its page in the manual.
    pub page: String,
    pub weight: Weight,
    pub texts: Vec<String>,
    #[serde(default)]
    pub partners: Vec<String>,
    cause: Option<String>,
    cure: Option<String>,
}

impl Symptom {
    /// Its own cause and cure, as far as it has them beside those of its page.
    pub fn advice(&self) -> Option<String> {
        let advice = text::join(self.cause.iter().chain(&self.cure), "\n");
        (!advice.is_empty()).then_some(advice)
    }
}

pub fn all() -> &'static [Symptom] {
    #[derive(Deserialize)]
    struct File {
        symptom: Vec<Symptom>,
    }
    static FILE: LazyLock<File> = LazyLock::new(|| {
        toml::from_str(include_str!("symptoms.toml")).expect("the tests have read this file")
    });
    &FILE.symptom
}

/// The symptoms of a page, as lists in Markdown that follow its text.
pub fn lists(page: &str) -> String {
    let quoted = |texts: &[String]| text::join(texts.iter().map(|text| format!("`{text}`")), ", ");
    let (mut lists, mut last_weight) = (String::new(), None);
    for symptom in all().iter().filter(|symptom| symptom.page == page) {
        if last_weight.replace(symptom.weight) != Some(symptom.weight) {
            lists += match symptom.weight {
                Weight::Cause => "\n\n**Seen as**",
                Weight::Consequence => "\n\n**May be behind**",
                Weight::Guess => "\n\n**Suggested by**",
                Weight::Harmless => "\n\n**Harmless as**",
            };
        }
        lists += &format!("\n- {}", quoted(&symptom.texts));
        if symptom.weight == Weight::Guess {
            lists += &format!("\n  with {}", quoted(&symptom.partners));
        }
        if let Some(advice) = symptom.advice() {
            lists += &format!(":\n  {}", advice.replace('\n', "\n  "));
        }
    }
    lists
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manual;

    #[test]
    fn each_symptom_has_a_page_and_only_a_guess_has_partners() {
        for symptom in all() {
            assert!(manual::page(&symptom.page).is_some(), "{symptom:?}");
            let is_guess = symptom.weight == Weight::Guess;
            assert_eq!(symptom.partners.is_empty(), !is_guess, "{symptom:?}");
        }
    }

    #[test]
    fn a_page_for_other_errors_has_a_symptom() {
        for page in manual::other_errors() {
            assert_ne!(lists(page.code), "", "{}", page.code);
        }
    }
}
