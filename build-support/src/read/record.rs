//! What a build script leaves in its `OUT_DIR` for a later `cargo cudalock check` of the workspace.
//!
//! Cargo hides the warnings of registry and git dependencies, and no crate sees which runtime
//! another asked for. The record carries both.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use super::fields::{Fields, Writer};
use crate::model::{Code, Finding, Level, Release};

/// Its path below `OUT_DIR`.
pub const FILE: &str = "cudalock/record";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub libraries: Vec<Library>,
    /// Warnings and notes, less those that were allowed.
    pub findings: Vec<Finding>,
    /// PTX, cubin and fatbin files.
    pub modules: Vec<PathBuf>,
}

/// One call of `compile`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub archive: PathBuf,
    pub nvcc: Release,
    /// `None` where the script links no runtime.
    pub runtime: Option<Linked>,
}

/// The runtime that a library was verified against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linked {
    pub path: PathBuf,
    pub release: Release,
    pub shared: bool,
}

impl Record {
    pub fn encode(&self) -> String {
        let mut text = Writer::new(FORMAT);
        for library in &self.libraries {
            text.put(
                "library",
                format_args!("{} {}", library.nvcc, library.archive.display()),
            );
            if let Some(Linked {
                path,
                release,
                shared,
            }) = &library.runtime
            {
                let key = if *shared { "shared" } else { "static" };
                text.put(key, format_args!("{release} {}", path.display()));
            }
        }
        for module in &self.modules {
            text.put("module", module.display());
        }
        for finding in &self.findings {
            let value = format_args!("{} {}", finding.code(), finding.message());
            text.put(
                if finding.level() == Level::Note {
                    "remark"
                } else {
                    "warning"
                },
                value,
            );
            let path = finding.path().map(|path| path.display().to_string());
            let details = (path.iter().map(|it| ("path", it.as_str())))
                .chain(finding.output().map(|it| ("output", it)))
                .chain(finding.notes().iter().map(|it| ("note", it.as_str())))
                .chain(finding.remedies().iter().map(|it| ("help", it.as_str())));
            for (key, value) in details {
                text.put(key, value);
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

    fn add(&mut self, key: &str, value: &str) -> Result<()> {
        let (word, rest) = value.split_once(' ').unwrap_or((value, ""));
        let release = || Release::parse(word).map_err(|reason| anyhow!(reason));
        match key {
            "library" => {
                self.libraries.push(Library {
                    archive: rest.into(),
                    nvcc: release()?,
                    runtime: None,
                });
            }
            "shared" | "static" => {
                let library = self
                    .libraries
                    .last_mut()
                    .context("no library comes before it")?;
                library.runtime = Some(Linked {
                    path: rest.into(),
                    release: release()?,
                    shared: key == "shared",
                });
            }
            "module" => self.modules.push(value.into()),
            "warning" | "remark" => {
                // A newer cudalock may have codes that this one lacks.
                let code = Code::parse(word).unwrap_or(Code::NotJudged);
                let level = if key == "remark" {
                    Level::Note
                } else {
                    Level::Warning
                };
                self.findings.push(Finding::new(code, level, rest));
            }
            "path" | "output" | "note" | "help" => {
                let Some(finding) = self.findings.pop() else {
                    bail!("no finding comes before it");
                };
                self.findings.push(match key {
                    "path" => finding.about(value),
                    "output" => finding.quoting(value),
                    "note" => finding.note(value),
                    _ => finding.help(value),
                });
            }
            _ => {}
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
}
