//! `CUDALOCK_MODE`: how much of the work a build does.

use crate::model::{Code, Finding, text};
use crate::probe::Env;
use crate::settings;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Full,
    /// Device code is compiled quickly and not optimised.
    Draft,
    /// Nothing is compiled, and no toolkit is needed.
    Skip,
}

const NAMES: [(&str, Mode); 3] = [
    ("full", Mode::Full),
    ("draft", Mode::Draft),
    ("skip", Mode::Skip),
];

impl Mode {
    /// Reads the variable, in any letter case. Unset or off, it stands for [`Mode::Full`].
    pub fn read(env: &Env) -> Result<Self, Finding> {
        let Some(setting) = env.setting(settings::MODE).filter(|mode| !mode.is_off()) else {
            return Ok(Self::Full);
        };
        let known = NAMES.iter().find(|(name, _)| setting.is(name));
        known.map(|&(_, mode)| mode).ok_or_else(|| {
            let hint = text::suggestion(&setting.value, NAMES.map(|(name, _)| name));
            let reason = format!("expected `draft`, `skip` or `full`{hint}");
            setting.refuse(Code::InvalidSetting, reason)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_is_read_in_any_case_and_a_typo_is_named() {
        let read = |value: &str| {
            Mode::read(&Env::new(
                [(settings::MODE.into(), value.into())],
                ".".into(),
            ))
        };
        assert_eq!(read(""), Ok(Mode::Full));
        assert_eq!(read(" Draft"), Ok(Mode::Draft));
        assert_eq!(read("'skip'"), Ok(Mode::Skip));
        let typo = read("darft").unwrap_err();
        assert!(
            typo.message().starts_with("`CUDALOCK_MODE=darft`"),
            "{typo}"
        );
    }
}
