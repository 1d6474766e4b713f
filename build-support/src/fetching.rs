//! Fetching the headers that a build turns out to need, and CUTLASS.

use std::path::PathBuf;

use cudalock_core::compile::{OutputKind, failure};
use cudalock_core::install::on_demand;
use cudalock_core::model::{Code, Findings, Stop};
use cudalock_core::options::Purpose;

use crate::announce::conclude;
use crate::builder::Build;
use crate::cargo::{Script, output};
use crate::error::Error;
use crate::product::{self, Product};

impl Build {
    /// The folder of CUTLASS 4.2.0, which has `include` and `tools/util/include`.
    ///
    /// It is fetched once, if `CUDALOCK_INSTALL` permits fetching. Otherwise the error, whose code is
    /// `library-not-found`, names the command that does so.
    ///
    /// ```no_run
    /// let cutlass = cudalock::Build::cutlass_dir().unwrap_or_else(|error| error.exit());
    /// cudalock::Build::new()
    ///     .include(cutlass.join("include"))
    ///     .file("cuda/gemm.cu")
    ///     .compile("kernels");
    /// ```
    pub fn cutlass_dir() -> Result<PathBuf, Error> {
        let script = Script::capture();
        let mut findings = Findings::default();
        // A build that compiles nothing gets the folder whether or not that is there.
        let result = on_demand::cutlass(&script.env, !script.compiles_nothing(), &mut findings);
        let result = conclude(&script, result.map_err(Stop::from), findings);
        output::rerun_lines(&script);
        let (folder, findings) = result?;
        output::findings(&script, &findings);
        Ok(folder)
    }
}

/// Makes the product, and again each time that it lacked a header which could then be fetched.
///
/// Only the compiler can tell which headers a source really needs, and it stops at the first that is
/// missing.
pub fn make_with_headers(
    build: &Build,
    script: &Script,
    kind: OutputKind,
    name: &str,
    findings: &mut Findings,
) -> Result<Product, Stop> {
    let (mut notes, mut tried) = (Findings::default(), Vec::new());
    loop {
        let result = product::make(build, script, kind, name, findings);
        let stopped_by = result.as_ref().err().and_then(Stop::finding);
        let mut lacking = failure::lacking_packages(findings.iter().chain(stopped_by));
        lacking.retain(|package| !tried.contains(package));
        let mut has_more = !lacking.is_empty();
        if has_more {
            let unused = &mut Findings::default();
            let selection = script.resolve(&build.options, Purpose::Modules, unused)?;
            let release = selection.toolkit.release;
            has_more = lacking.iter().all(|package| {
                let fetched = on_demand::fetch(&script.env, release, package, &mut notes);
                findings.ok_or_record(fetched) == Some(true)
            });
        }
        if !has_more {
            findings.add(notes.iter().cloned());
            return result;
        }
        // The notes of this attempt's fetches would not be made again.
        let choices = findings.iter().filter(|found| found.kind() == Code::Choice);
        notes.add(choices.cloned());
        tried.extend(lacking);
        *findings = Findings::default();
    }
}
