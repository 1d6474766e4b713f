//! Turning what a build depends on into paths for `rerun-if-changed`.
//!
//! Cargo reruns a script when a named path is missing, or when it or anything below it is newer than
//! the last run. That misses three things, each mended here:
//!
//! - An installer can put an older-dated file in place. Its folder's date does change, so small folders
//!   are watched too.
//! - A link can be pointed elsewhere. Cargo sees a link's own date only while walking a folder.
//! - A missing path cannot be named, or the script would always run. But Cargo passes over a broken
//!   link in a folder, so a folder of links to missing paths looks old until one of them exists.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::{Code, Finding, text};
use crate::observe::{Watch, files};

/// Cargo walks every watched folder on every command, so larger ones are left out.
const MOST_BESIDE_A_TOOL: usize = 200;
const MOST_HEADERS: usize = 5_000;
const MOST_IN_A_TOOLKIT: usize = 30_000;

pub struct Plan {
    pub paths: BTreeSet<String>,
    pub findings: Vec<Finding>,
}

struct Planner<'a> {
    out_dir: &'a Path,
    real_out_dir: PathBuf,
    files: BTreeSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
    considered: BTreeSet<(PathBuf, usize)>,
}

/// `first` says that this script has planned nothing before.
pub fn plan(out_dir: &Path, watched: BTreeSet<Watch>, first: bool) -> Plan {
    let mut planner = Planner {
        out_dir,
        real_out_dir: files::real(out_dir),
        files: BTreeSet::new(),
        folders: BTreeSet::new(),
        considered: BTreeSet::new(),
    };
    let (mut absent, mut findings) = (Vec::new(), Vec::new());
    let never = out_dir.join("cudalock").join("always-run-again");
    for watch in watched {
        match watch {
            Watch::File(path) => planner.file(path),
            Watch::Tool(path) => planner.tool(path),
            Watch::Headers(folder) => drop(planner.folder(&folder, MOST_HEADERS)),
            Watch::Sources(folder) if !planner.folder(&folder, usize::MAX) => {
                findings.push(unwatched(&folder))
            }
            Watch::Sources(_) => {}
            Watch::Absent(path) => absent.push(path),
            Watch::Always => drop(planner.files.insert(never.clone())),
        }
    }
    let is_covered = |path: &PathBuf| {
        let is_below = |folder: &Path| {
            path.strip_prefix(folder)
                .is_ok_and(|rest| !rest.starts_with(".."))
        };
        path.starts_with(out_dir)
            || path
                .ancestors()
                .any(|it| planner.folders.contains(it) && is_below(it))
    };
    absent.retain(|path| !is_covered(path) && !path.exists());
    let links = out_dir.join("cudalock").join("absent");
    let links = link_to_absent(&links, &absent, first)
        .is_ok()
        .then_some(links);

    // A path that cannot be written on one line cannot be watched, so the script must always run.
    let name = |path: &PathBuf| match path
        .to_str()
        .filter(|it| !it.contains(text::is_control) && it.trim() == *it)
    {
        Some(text) => text.to_owned(),
        None => never.display().to_string(),
    };
    Plan {
        paths: planner
            .files
            .iter()
            .chain(&planner.folders)
            .chain(&links)
            .map(name)
            .collect(),
        findings,
    }
}

impl Planner<'_> {
    /// What is in `OUT_DIR` was written by this very run, and would always look newer than it.
    fn file(&mut self, path: PathBuf) {
        if !path.starts_with(self.out_dir) {
            self.files.insert(path);
        }
    }

    /// Watches a folder unless it is too large, or holds the build's own output. Says whether that will do.
    fn folder(&mut self, folder: &Path, most: usize) -> bool {
        let folder: PathBuf = folder.components().collect();
        if folder.starts_with(self.out_dir) || self.folders.contains(&folder) {
            return true;
        }
        let is_new = self.considered.insert((folder.clone(), most));
        let fits = is_new
            && folder.is_dir()
            && !self.real_out_dir.starts_with(files::real(&folder))
            && holds_at_most(&folder, most);
        fits && self.folders.insert(folder)
    }

    fn tool(&mut self, path: PathBuf) {
        if !path.exists() {
            return;
        }
        let real = files::real(&path);
        self.folder(real.parent().unwrap_or(&real), MOST_BESIDE_A_TOOL);
        self.links_on_the_way(&path, &real, 0);
        self.file(path);
    }

    /// Watches each link that leads to a tool, as in `/usr/local/cuda` -> `/etc/alternatives/cuda`.
    fn links_on_the_way(&mut self, path: &Path, real: &Path, depth: usize) {
        for step in path.ancestors().filter(|_| depth < 8) {
            let (Ok(target), Some(parent)) = (fs::read_link(step), step.parent()) else {
                continue;
            };
            let leads_to = files::real(step);
            if !leads_to.is_dir() {
                self.folder(parent, MOST_BESIDE_A_TOOL);
            } else if real.ancestors().take(5).any(|it| it == leads_to)
                && leads_to.join("bin/nvcc").exists()
            {
                self.folder(step, MOST_IN_A_TOOLKIT);
            }
            self.links_on_the_way(&parent.join(target), real, depth + 1);
        }
    }
}

fn holds_at_most(folder: &Path, most: usize) -> bool {
    let (mut pending, mut count) = (vec![folder.to_owned()], 0);
    while let Some(folder) = pending.pop().filter(|_| most < usize::MAX) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            count += 1;
            if count > most {
                return false;
            }
            // Cargo follows links.
            if entry
                .file_type()
                .is_ok_and(|it| it.is_dir() || (it.is_symlink() && entry.path().is_dir()))
            {
                pending.push(entry.path());
            }
        }
    }
    true
}

#[cfg(unix)]
fn link_to_absent(folder: &Path, absent: &[PathBuf], first: bool) -> std::io::Result<()> {
    if first {
        let _ = fs::remove_dir_all(folder);
    }
    fs::create_dir_all(folder)?;
    for path in absent {
        let name = format!(
            "{:032x}",
            crate::read::entry::digest(path.as_os_str().as_encoded_bytes())
        );
        let _ = std::os::unix::fs::symlink(path, folder.join(name));
    }
    fs::File::open(folder)?
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 29))
}

#[cfg(not(unix))]
fn link_to_absent(_: &Path, _: &[PathBuf], _: bool) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

fn unwatched(folder: &Path) -> Finding {
    let message = format!(
        "Cargo will not notice a new source in {}, because the target folder is inside it",
        folder.display()
    );
    Finding::remark(Code::NotJudged, message)
        .help("keep the sources in a folder of their own, such as `cuda/`")
}
