//! The archive of a library's objects.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cache::stat;
use super::host_flags::cc_build;
use super::product::Job;
use crate::read::entry::digest;

/// Archives the objects at `paths`, whose contents are `objects`.
///
/// `ar` loads every installed linker plug-in, which takes as long as all the rest of a run with nothing
/// to compile. So an archive that is as an earlier run left it, and was made from the same, is kept.
pub fn make(job: &Job, paths: &[PathBuf], objects: &[Vec<u8>]) -> Result<PathBuf> {
    let mut made_from = String::new();
    for tool in ["AR", "ARFLAGS"] {
        for name in job.config.platform.cc_variables(tool) {
            writeln!(made_from, "{:?}", job.env.raw(&name))?;
        }
    }
    for (path, bytes) in paths.iter().zip(objects) {
        writeln!(made_from, "{:x} {:?}", digest(bytes), path.file_name())?;
    }
    let record_of =
        |archive: &Path| Some(format!("{made_from}{}", stat(&archive.metadata().ok()?)));

    let out_dir = &job.package.out_dir;
    let expected = out_dir.join(format!("lib{}.a", job.name));
    let record = out_dir
        .join("cudalock")
        .join(format!("{}.members", job.name));
    if record_of(&expected).is_some_and(|it| Some(it) == fs::read_to_string(&record).ok()) {
        return Ok(expected);
    }
    let made = cc_build(job.config, job.package).try_create_archive(job.name, paths);
    let archive = made
        .map_err(|error| with_cause(error, &expected, objects))
        .context("cannot make the archive")?;
    let _ = fs::write(record, record_of(&archive).unwrap_or_default());
    Ok(archive)
}

/// `cc` does not hand on the archiver's words, so this tries for itself whether there is room for it.
fn with_cause(error: cc::Error, archive: &Path, objects: &[Vec<u8>]) -> anyhow::Error {
    // The archiver works on a copy.
    let needed = objects.iter().map(|it| 2 * (it.len() + 4096)).sum();
    let trial = fs::write(archive, vec![0; needed]);
    let _ = fs::remove_file(archive);
    match trial {
        Ok(()) => error.into(),
        Err(cause) => {
            anyhow::Error::from(cause).context(format!("cannot write {}", archive.display()))
        }
    }
}
