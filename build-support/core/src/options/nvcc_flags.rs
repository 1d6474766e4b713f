//! nvcc's flags from one setting, with the options files that they name.

use crate::formats::flags::{self, FlagError, Flags};
use crate::formats::quoting;
use crate::model::{Code, Finding, ParseError, Setting};
use crate::system::{Env, Watch};

/// Parses the `args` that came from `setting`. Options files are read here, so that their contents
/// are checked like any other flag and become part of the cache key.
pub fn read(env: &Env, mut args: Vec<String>, setting: &Setting) -> Result<Flags, Finding> {
    let refuse = |error: FlagError| match error {
        FlagError::Targets(ParseError::NotATarget(..)) => {
            setting.refuse(Code::UnsupportedArch, error)
        }
        _ => setting.refuse(Code::InvalidSetting, error),
    };
    let options_files = Flags::parse(&args).map_err(refuse)?.options_files;
    for file in options_files.iter().map(|name| env.cwd().join(name)) {
        let text = std::fs::read_to_string(&file).map_err(|error| {
            let reason = format!("{} cannot be read: {error}", file.display());
            setting.refuse(Code::InvalidSetting, reason)
        })?;
        args.extend(flags::words(&text));
        env.watch(Watch::File(file));
    }
    let flags = Flags::parse(&args).map_err(refuse)?;
    if flags.options_files != options_files {
        let reason = "an options file names another, which cudalock does not follow";
        return Err(setting.refuse(Code::InvalidSetting, reason));
    }
    quoting::check_flags(&flags.rest).map_err(refuse)?;
    Ok(flags)
}
