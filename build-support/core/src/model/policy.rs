//! Which findings the user lets pass, and which they make fatal.

use std::collections::BTreeMap;

use super::{Code, Finding, Level, ParseError, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Allow,
    Deny,
}

/// Allowed and denied codes. A setting for one code overrides the setting for `warnings`; otherwise
/// the later setting wins.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    codes: BTreeMap<Code, Action>,
    warnings: Option<Action>,
}

impl Policy {
    /// Allows each code of a list.
    pub fn allow(&mut self, list: &str) -> Result<(), ParseError> {
        self.set_action(list, Action::Allow)
    }

    /// Denies each code of a list.
    pub fn deny(&mut self, list: &str) -> Result<(), ParseError> {
        self.set_action(list, Action::Deny)
    }

    fn set_action(&mut self, list: &str, action: Action) -> Result<(), ParseError> {
        // Accept a code that was pasted with its level, as in `warning[no-gpu]`.
        let list = ["error[", "warning[", "note["]
            .iter()
            .fold(list.to_ascii_lowercase(), |list, label| {
                list.replace(label, " ")
            });
        for item in text::items(&list) {
            if matches!(item, "warnings" | "warning") {
                self.warnings = Some(action);
            } else {
                let code = Code::parse(item).map_err(|error| match error {
                    ParseError::NotACode(typed, text::Suggestion(None)) => {
                        ParseError::NotACode(typed, text::suggestion(item, ["warnings"]))
                    }
                    other => other,
                })?;
                self.codes.insert(code, action);
            }
        }
        Ok(())
    }

    pub fn allow_code(&mut self, code: Code) {
        self.codes.insert(code, Action::Allow);
    }

    pub fn allows(&self, code: Code) -> bool {
        self.codes.get(&code) == Some(&Action::Allow)
    }

    /// The finding at its final level, or nothing if it is allowed.
    pub fn apply(&self, finding: Finding) -> Option<Finding> {
        let mut action = self.codes.get(&finding.kind()).copied();
        if action.is_none() && finding.level() == Level::Warning {
            action = self.warnings;
        }
        match action {
            Some(Action::Allow) => None,
            Some(Action::Deny) if finding.level() != Level::Error => Some(
                finding
                    .at_level(Level::Error)
                    .note("this is an error because it is denied"),
            ),
            _ => Some(finding),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_overrides_the_setting_for_all_warnings() {
        let mut policy = Policy::default();
        policy.allow("warning[NO_GPU], release-mismatch").unwrap();
        policy.deny("warnings").unwrap();
        let level = |finding| policy.apply(finding).map(|finding| finding.level());
        assert_eq!(level(Finding::warning(Code::NoGpu, "")), None);
        assert_eq!(level(Finding::error(Code::ReleaseMismatch, "")), None);
        assert_eq!(
            level(Finding::warning(Code::RuntimeOlder, "")),
            Some(Level::Error)
        );
        assert_eq!(level(Finding::remark(Code::Choice, "")), Some(Level::Note));
    }

    #[test]
    fn a_misspelt_code_gets_a_suggestion() {
        let error = Policy::default().allow("no-gup").unwrap_err();
        assert_eq!(
            error.to_string(),
            "`no-gup` is not a finding's code; did you mean `no-gpu`?"
        );
    }
}
