//! Findings from the records that cudalock leaves when it runs in a workspace's build scripts.

use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::{Package, PackageId};
use cudalock_core::compile::verify::{ObjectSymbols, duplicates_between};
use cudalock_core::formats::record::{self, BuiltLibrary, Record};
use cudalock_core::formats::stamp::GUARD;
use cudalock_core::formats::symbols::LinkSymbols;
use cudalock_core::install::Progress;
use cudalock_core::model::{Code, Finding, Level};
use cudalock_core::runtime::releases::{RuntimeUse, Sharing, multiple_runtimes};
use cudalock_core::system::files;
use cudalock_core::system::input_list::{self, InputList};

use super::cargo::BuildReport;
use super::manifest;
use crate::gate::cannot_check;
use crate::gate::rules::crates::{defined_by_two_crates, mixed_majors};

/// The record of a build script that used cudalock, and that succeeded.
pub struct ScriptRecord {
    pub id: PackageId,
    pub package: String,
    pub manifest: PathBuf,
    pub record: Record,
}

impl ScriptRecord {
    /// The symbols of its libraries. The script may have removed or replaced an archive afterwards.
    fn archives(&self) -> Vec<ObjectSymbols> {
        let read = |library: &BuiltLibrary| {
            let source = library.archive.clone();
            let symbols = LinkSymbols::read(&files::map(&source).ok()?).ok()?;
            Some(ObjectSymbols { source, symbols })
        };
        self.record.libraries.iter().filter_map(read).collect()
    }

    /// Its warnings, which Cargo hides unless the package is the user's own.
    pub fn warnings(&self) -> impl Iterator<Item = Finding> {
        let warnings = self
            .record
            .findings
            .iter()
            .filter(|finding| finding.level() == Level::Warning)
            // The stamps of a library say so too, but modules have none.
            .filter(|finding| {
                finding.kind() != Code::DraftBuild || !self.record.modules.is_empty()
            });
        warnings.map(|finding| {
            let path = finding.path().unwrap_or(&self.manifest).to_owned();
            // What was built without its kernels cannot work, even where nothing had to be linked.
            let level = match finding.kind() {
                Code::KernelsSkipped => Level::Error,
                _ => Level::Warning,
            };
            finding
                .clone()
                .at_level(level)
                .about(path)
                .note(format!("from the build script of {}", self.package))
        })
    }
}

fn read_record(path: &Path) -> Result<Option<Record>, Finding> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|reason| cannot_check(path, reason))?,
    };
    Record::decode(&text)
        .map(Some)
        .map_err(|reason| cannot_check(path, reason))
}

/// Has Cargo rerun each script whose inputs have changed in a way that dates do not show. Returns whether
/// there is one.
pub fn mark_stale(report: &BuildReport) -> Result<bool, Finding> {
    let mut is_any_stale = false;
    for run in &report.script_runs {
        let path = run.out_dir.as_std_path().join(input_list::FILE);
        let Ok(text) = fs::read_to_string(&path) else {
            continue;
        };
        let list = InputList::decode(&text).map_err(|reason| cannot_check(&path, reason))?;
        if let Some(changed) = list.first_changed() {
            let changed = changed.display();
            Progress::Shown.say(&format!(
                "building again, as Cargo did not see that {changed} changed"
            ));
            fs::remove_file(&path).map_err(|reason| cannot_check(&path, reason))?;
            is_any_stale = true;
        }
    }
    Ok(is_any_stale)
}

/// The records of the scripts that succeeded, in the order of their packages.
pub fn successful_records(report: &BuildReport) -> Result<Vec<ScriptRecord>, Finding> {
    let mut scripts = Vec::new();
    for run in &report.script_runs {
        let record = read_record(&run.out_dir.as_std_path().join(record::FILE))?;
        // Cargo's message about a script run names no manifest. The compiled script is an artifact
        // of the same package, and its message does.
        let program = report
            .artifacts
            .iter()
            .find(|artifact| artifact.package_id == run.package_id);
        if let (Some(record), Some(program)) = (record, program) {
            let manifest = PathBuf::from(&program.manifest_path);
            scripts.push(ScriptRecord {
                id: run.package_id.clone(),
                package: manifest::package_name(&manifest)?,
                manifest,
                record,
            });
        }
    }
    scripts.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(scripts)
}

/// The distinct errors in the failure records in `folder`. Records are ignored if their script
/// carried on and succeeded, as one with optional kernels does.
pub fn errors_of_failed_scripts(
    folder: &Path,
    report: &BuildReport,
) -> Result<Vec<Finding>, Finding> {
    let mut errors = Vec::new();
    for path in files::list(folder) {
        let Record {
            out_dir, findings, ..
        } = read_record(&path)?.unwrap_or_default();
        let script_succeeded = report
            .script_runs
            .iter()
            .any(|run| Some(run.out_dir.as_std_path()) == out_dir.as_deref());
        for error in findings {
            if !script_succeeded && !errors.contains(&error) {
                errors.push(error);
            }
        }
    }
    Ok(errors)
}

/// Checks that the crates linked into one binary agree on the CUDA major version and on the
/// runtime. `cargo_stderr` holds the linker's message if the link failed.
pub fn check_linked_crates(
    binary: &Package,
    scripts: &[&ScriptRecord],
    cargo_stderr: &str,
) -> Vec<Finding> {
    let (name, manifest) = (binary.name.as_str(), binary.manifest_path.as_std_path());
    let libraries = || {
        scripts.iter().flat_map(|script| {
            script
                .record
                .libraries
                .iter()
                .map(|library| (script.package.as_str(), library))
        })
    };
    // An unused dependency is not linked, so mixed major versions matter only if the linker
    // rejected them.
    let releases: Vec<_> = libraries()
        .map(|(package, library)| (package, library.nvcc))
        .collect();
    if cargo_stderr.contains(GUARD)
        && let Some(error) = mixed_majors(name, manifest, &releases)
    {
        return vec![error];
    }
    let mut uses: Vec<RuntimeUse> = libraries()
        .filter_map(|(package, library)| {
            let (runtime, path) = library.runtime.as_ref()?;
            Some(RuntimeUse {
                runtime: *runtime,
                user: package.to_owned(),
                place: path.display().to_string(),
            })
        })
        .collect();
    uses.dedup();
    let mut findings = multiple_runtimes(Sharing::Binary { name, manifest }, &uses);
    let archives: Vec<_> = scripts.iter().map(|script| script.archives()).collect();
    for (later, script) in scripts.iter().enumerate() {
        // One package has two records if it is also built for a build script or with other features.
        let earlier = scripts[..later].iter().zip(&archives);
        for (other, others_archives) in earlier {
            if other.id == script.id || others_archives.is_empty() {
                continue;
            }
            let repeated = duplicates_between(others_archives, &archives[later]);
            let crates = [other.package.as_str(), &script.package];
            findings.extend(defined_by_two_crates(name, manifest, crates, &repeated));
        }
    }
    findings
}
