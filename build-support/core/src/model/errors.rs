//! Why a typed value could not be read, and why a program was not found or gave no usable answer.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use super::text::Suggestion;

/// Each `String` is the text at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParseError {
    NotACode(String, Suggestion),
    NotADriver(String),
    NotARelease(String),
    NotAReleaseOrAuto(String, Suggestion),
    NoMinorRelease {
        typed: String,
        major: u32,
    },
    NoTargets,
    NotATarget(String, Suggestion),
    NotATargetOrLimit(String),
    /// `detail` is the message from `semver`.
    NotARequirement {
        detail: String,
    },
    NotASize,
    NotSeconds,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NOT_A_RELEASE: &str = "is not a CUDA release, such as `12.9` or `13.0`";
        match self {
            Self::NotACode(typed, hint) => write!(f, "`{typed}` is not a finding's code{hint}"),
            Self::NotADriver(typed) => {
                write!(f, "`{typed}` is not a driver version, such as `550.54`")
            }
            Self::NotARelease(typed) => write!(f, "`{typed}` {NOT_A_RELEASE}"),
            Self::NotAReleaseOrAuto(typed, hint) => {
                write!(f, "`{typed}` {NOT_A_RELEASE}, nor `auto`{hint}")
            }
            Self::NoMinorRelease { typed, major } => {
                write!(f, "`{typed}` lacks a minor release, as in `{major}.0`")
            }
            Self::NoTargets => f.write_str("it names no target"),
            Self::NotATarget(typed, hint) => write!(f, "`{typed}` is not a GPU target{hint}"),
            Self::NotATargetOrLimit(typed) => write!(
                f,
                "`{typed}` is neither a target such as `9.0a` nor a limit such as `>=8.0`"
            ),
            Self::NotARequirement { detail } => write!(
                f,
                "expected a requirement such as `>=12.4` or `>=12.4, <13`: {detail}"
            ),
            Self::NotASize => f.write_str("expected a size, such as `500M` or `10G`"),
            Self::NotSeconds => f.write_str("expected a number of seconds, such as `30`"),
        }
    }
}

impl std::error::Error for ParseError {}

/// Why a tool gave no usable answer. It displays as the end of a sentence that starts with the
/// program's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolError {
    /// This holds the operating system's error message.
    CannotRun(String),
    NoAnswer(Duration),
    Failed {
        status: ExitStatus,
        first_line: Option<String>,
    },
}

impl From<std::io::Error> for ToolError {
    fn from(error: std::io::Error) -> Self {
        Self::CannotRun(error.to_string())
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CannotRun(error) => write!(f, "could not be run: {error}"),
            Self::NoAnswer(timeout) => write!(
                f,
                "gave no answer in {} s (`CUDALOCK_TIMEOUT` sets the limit)",
                timeout.as_secs_f64()
            ),
            Self::Failed { status, first_line } => match first_line {
                Some(line) => write!(f, "failed ({status}): {line}"),
                None => write!(f, "failed ({status})"),
            },
        }
    }
}

/// Why a setting leads to no program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoProgram {
    Unknown,
    Missing(PathBuf),
    NotExecutable(PathBuf),
    /// A folder was named, and this is where its nvcc should be.
    NoNvccAt(PathBuf),
    NoCompilerIn(PathBuf),
}

impl fmt::Display for NoProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("there is no such program"),
            Self::Missing(path) => write!(f, "{} does not exist", path.display()),
            Self::NotExecutable(path) => {
                write!(f, "{} is not a program that can be run", path.display())
            }
            Self::NoNvccAt(path) => write!(f, "there is no {}", path.display()),
            Self::NoCompilerIn(folder) => write!(f, "{} holds no g++", folder.display()),
        }
    }
}
