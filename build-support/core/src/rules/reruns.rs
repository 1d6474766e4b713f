//! When a build script must run again, and why one never stops doing so.

use std::path::{Path, PathBuf};

use crate::model::{Code, Finding, Invocation, Remedy, text};
use crate::settings;

/// The variables that a finding's cure changes, although they did not decide what was built. Cargo
/// repeats a warning until the script runs again, so they must rerun it.
pub fn variables_behind(code: Code) -> &'static [&'static str] {
    match code {
        Code::ShadowedNvcc => &["PATH"],
        Code::CacheUnusable => &[settings::CACHE],
        Code::LauncherFailed => &[settings::LAUNCHER],
        _ => &[],
    }
}

/// `always-reruns`, for watched paths that the script changes on every run.
pub fn written_on_every_run(paths: &[PathBuf]) -> Option<Finding> {
    let finding = always_reruns(paths, "the script changes it each time")?;
    Some(
        finding
            .help("write it below `OUT_DIR`, and for a header pass that folder to `.include`")
            .help("or write it only when its contents differ"),
    )
}

/// `always-reruns`, for watched paths whose dates have not come yet.
pub fn dated_in_the_future(paths: &[PathBuf]) -> Option<Finding> {
    let finding = always_reruns(paths, "its date is in the future")?;
    let touch = Invocation::new("touch").args(paths.iter().take(MAX_NAMED));
    Some(
        finding.help(
            Remedy::new("")
                .step(touch)
                .words(", or set this machine's clock"),
        ),
    )
}

/// `always-reruns`, for a source with an input that has no path to watch.
pub fn cannot_be_watched(source: &Path, reason: &str) -> Finding {
    let message = format!(
        "every build will run this script again, because cudalock cannot tell all that {} reads",
        source.display()
    );
    Finding::warning(Code::AlwaysReruns, message)
        .about(source)
        .note(reason)
        .help("spell out the file's path there, from the package's folder")
}

const MAX_NAMED: usize = 5;

fn always_reruns(paths: &[PathBuf], reason: &str) -> Option<Finding> {
    let (first, others) = paths.split_first()?;
    let message = format!(
        "every build will run this script again, because Cargo watches {} and {reason}",
        first.display()
    );
    let note = |other: &PathBuf| format!("the same goes for {}", other.display());
    let notes = text::first_few(others.iter().map(note), MAX_NAMED - 1);
    Some(
        Finding::warning(Code::AlwaysReruns, message)
            .about(first)
            .with_notes(notes),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_files_make_one_finding_and_none_make_none() {
        let paths: Vec<PathBuf> = (0..7).map(|index| format!("{index}.h").into()).collect();
        let finding = written_on_every_run(&paths).unwrap();
        assert_eq!(finding.path(), Some("0.h".as_ref()));
        assert_eq!(finding.notes().last().unwrap(), "and 2 more");
        assert_eq!(dated_in_the_future(&[]), None);
    }
}
