//! What a workspace's build adds to a check: its build scripts' records, and their failures.

use std::fs;
use std::path::{Path, PathBuf};

use super::refusal;
use crate::judge::gate::crates::{self, Built};
use crate::model::{Code, Finding};
use crate::read::record::{self, Record};
use crate::read::stamp::GUARD;

/// A package whose build script used cudalock.
pub struct Script {
    pub package: String,
    pub manifest: PathBuf,
    pub record: Record,
}

impl Script {
    /// Reads the record in a build script's `OUT_DIR`, if there is one.
    pub fn read(package: &str, manifest: &Path, out_dir: &Path) -> Result<Option<Self>, Finding> {
        let path = out_dir.join(record::FILE);
        let Ok(text) = fs::read_to_string(&path) else {
            return Ok(None);
        };
        Ok(Some(Self {
            package: package.to_owned(),
            manifest: manifest.to_owned(),
            record: Record::decode(&text).map_err(|reason| refusal(&path, reason))?,
        }))
    }

    /// Its warnings, which Cargo hides unless the package is the user's own.
    pub fn warnings(&self) -> impl Iterator<Item = Finding> {
        let is_warning = |it: &&Finding| it.level() == crate::model::Level::Warning;
        self.record
            .findings
            .iter()
            .filter(is_warning)
            .map(|finding| {
                let path = finding.path().unwrap_or(&self.manifest).to_owned();
                let from = format!("from the build script of {}", self.package);
                finding.clone().about(path).note(from)
            })
    }
}

/// Holds the crates of one binary against each other. `log` is what a failed build printed.
pub fn crates_of(binary: &str, manifest: &Path, scripts: &[&Script], log: &str) -> Option<Finding> {
    let mut built: Vec<Built> = Vec::new();
    for script in scripts {
        built.extend(
            script
                .record
                .libraries
                .iter()
                .map(|it| (script.package.as_str(), it)),
        );
    }
    // A dependency that is never used is not linked, so it is the linker's word that counts.
    let mixed = crates::mixed_majors(binary, manifest, &built).filter(|_| log.contains(GUARD));
    mixed.or_else(|| crates::several_runtimes(binary, manifest, &built))
}

/// The errors that failed build scripts printed, read back from Cargo's `log`.
pub fn errors_in(log: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut lines = log.lines().map(str::trim_start).peekable();
    while let Some(line) = lines.next() {
        let head = line
            .strip_prefix("error[")
            .and_then(|it| it.split_once("]: "));
        let Some((Ok(code), message)) = head.map(|(code, message)| (Code::parse(code), message))
        else {
            continue;
        };
        let mut finding = Finding::error(code, message);
        let mut output = String::new();
        while let Some(detail) = lines.next_if(|it| it.starts_with(['|', '='])) {
            match detail.split_once(": ") {
                Some(("= note", note)) => finding = finding.note(note),
                Some(("= help", remedy)) => finding = finding.help(remedy),
                _ => output += &format!("{}\n", detail.get(2..).unwrap_or_default()),
            }
        }
        let finding = finding.quoting(&output);
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_error_is_read_back_and_rustcs_is_not() {
        let finding = Finding::error(Code::CompileFailed, "k.cu did not compile")
            .quoting("k.cu(3): error: x\n    y")
            .note("a: b")
            .help("c");
        let shown = finding.to_string().replace('\n', "\n  ");
        let log = format!("error[E0308]: mismatched types\n  --- stderr\n  {shown}\nwarning: x\n");
        assert_eq!(errors_in(&log), [finding]);
    }
}
