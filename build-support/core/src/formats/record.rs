//! What a build script records for a later `check` of its workspace.
//!
//! The warnings of registry and git dependencies are hidden from whoever builds, and no crate sees
//! which runtime another asked for. The record carries both, and the errors of a script that fails.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::fields::{Fields, Writer};
use crate::model::{Code, Finding, Level, Release, RuntimeChoice};

/// The record's path, relative to the build script's output folder.
pub const FILE: &str = "cudalock/record";

/// Names a folder in which a script that meets an error leaves a record of it. `check` sets this, since
/// it is never told the output folder of a script that failed.
pub const FAILURES_VARIABLE: &str = "__CUDALOCK_FAILURES";

const FORMAT: u32 = 1;

/// The key that starts a finding of each level.
const LEVELS: [(Level, &str); 3] = [
    (Level::Note, "remark"),
    (Level::Warning, "warning"),
    (Level::Error, "error"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The script's output folder, in a record that is kept elsewhere.
    pub out_dir: Option<PathBuf>,
    pub libraries: Vec<BuiltLibrary>,
    /// The findings, without those that the policy allowed.
    pub findings: Vec<Finding>,
    /// PTX, cubin and fatbin files.
    pub modules: Vec<PathBuf>,
}

/// One call of `compile`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuiltLibrary {
    pub archive: PathBuf,
    pub nvcc: Release,
    /// The runtime that it was verified against, and its path. `None` where the script links none.
    pub runtime: Option<(RuntimeChoice, PathBuf)>,
}

impl Record {
    pub fn encode(&self) -> String {
        let mut text = Writer::new(FORMAT);
        if let Some(folder) = &self.out_dir {
            text.put("out_dir", folder.display());
        }
        for library in &self.libraries {
            text.put(
                "library",
                format_args!("{} {}", library.nvcc, library.archive.display()),
            );
            if let Some((runtime, path)) = &library.runtime {
                text.put(
                    runtime.linkage(),
                    format_args!("{} {}", runtime.release, path.display()),
                );
            }
        }
        for module in &self.modules {
            text.put("module", module.display());
        }
        for finding in &self.findings {
            for (_, key) in LEVELS.iter().filter(|(level, _)| *level == finding.level()) {
                text.put(
                    key,
                    format_args!("{} {}", finding.code(), finding.message()),
                );
            }
            if let Some(path) = finding.path() {
                text.put("path", path.display());
            }
            if let Some(output) = finding.output() {
                text.put("output", output);
            }
            for note in finding.notes() {
                text.put("note", note);
            }
            for remedy in finding.help_lines() {
                text.put("help", remedy);
            }
        }
        text.finish()
    }

    pub fn decode(text: &str) -> Result<Self> {
        let mut record = Self::default();
        for (key, value) in Fields::parse(text, FORMAT)?.iter() {
            record
                .add(key, value)
                .with_context(|| format!("in `{key}={value}`"))?;
        }
        Ok(record)
    }

    /// Applies one field. A runtime belongs to the last library that was read, and a path, output,
    /// note or help to the last finding.
    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        let (word, rest) = value.split_once(' ').unwrap_or((value, ""));
        match key {
            "out_dir" => self.out_dir = Some(value.into()),
            "library" => self.libraries.push(BuiltLibrary {
                archive: rest.into(),
                nvcc: Release::parse(word)?,
                runtime: None,
            }),
            "shared" | "static" => {
                let library = self
                    .libraries
                    .last_mut()
                    .context("no library comes before it")?;
                let runtime = RuntimeChoice {
                    release: Release::parse(word)?,
                    shared: key == "shared",
                };
                library.runtime = Some((runtime, rest.into()));
            }
            "module" => self.modules.push(value.into()),
            "path" | "output" | "note" | "help" => {
                let finding = self.findings.pop().context("no finding comes before it")?;
                self.findings.push(match key {
                    "path" => finding.about(value),
                    "output" => finding.quoting(value),
                    "note" => finding.note(value),
                    _ => finding.help(value),
                });
            }
            _ => {
                if let Some(&(level, _)) = LEVELS.iter().find(|(_, name)| *name == key) {
                    // A newer cudalock may have codes that this one lacks.
                    let code = Code::parse(word).unwrap_or(Code::NotJudged);
                    self.findings.push(Finding::new(code, level, rest));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written() {
        let text = "format=1\nlibrary=13.0 /out/lib k.a\nshared=13.2 /lib/libcudart.so.13\n\
                    module=/out/k.ptx\nwarning=no-gpu none here\npath=/a\noutput=x\\ny\nnote=n\nhelp=h\n";
        let record = Record::decode(text).unwrap();
        assert_eq!(record.libraries[0].archive, PathBuf::from("/out/lib k.a"));
        assert_eq!(record.findings[0].output(), Some("x\ny"));
        assert_eq!(record.encode(), text);
    }

    #[test]
    fn a_failure_reads_back_whole() {
        let error = Finding::error(Code::CompileFailed, "k.cu did not compile")
            .about("k.cu")
            .quoting("k.cu(3): error: x\n  = note: y")
            .help("a\nb");
        let record = Record {
            out_dir: Some("/out".into()),
            findings: vec![error],
            ..Record::default()
        };
        assert_eq!(Record::decode(&record.encode()).unwrap(), record);
    }
}
