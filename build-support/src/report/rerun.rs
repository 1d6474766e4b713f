//! Turning what a build depends on into paths for `rerun-if-changed`.
//!
//! Cargo reruns a script when a named path is missing, or when it or anything below it is newer than
//! the last run. That misses three things, each mended here:
//!
//! - An older-dated file can be moved into place. Its folder's date does change, so that is watched too.
//! - A link can be pointed elsewhere. Cargo sees a link's own date only while walking a folder.
//! - A missing path cannot be named, or the script would always run. But Cargo passes over a broken
//!   link in a folder, so a folder of links to missing paths looks old until one of them exists.
//!
//! Cargo walks all that is below a watched folder. Where that will not do, see [`shallow`].

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::{Code, Finding, text};
use crate::observe::{Watch, files};

/// Cargo walks every watched folder on every command, so larger ones are not watched whole.
const MOST_BESIDE_A_TOOL: usize = 200;
const MOST_HEADERS: usize = 500;

/// The longest path that Linux takes.
const LONGEST_PATH: usize = 4095;

pub struct Plan {
    pub paths: Vec<String>,
    pub findings: Vec<Finding>,
}

struct Planner<'a> {
    out_dir: &'a Path,
    real_out_dir: PathBuf,
    paths: Vec<String>,
    /// The folders that are watched with all that is in them.
    whole: Vec<PathBuf>,
    absent: Vec<PathBuf>,
    /// What has been dealt with, so that nothing is walked or named twice.
    done: BTreeSet<String>,
}

/// `first` says that this script has planned nothing before.
pub fn plan(out_dir: &Path, watched: Vec<Watch>, first: bool) -> Plan {
    let mut planner = Planner {
        out_dir,
        real_out_dir: files::real(out_dir),
        paths: Vec::new(),
        whole: Vec::new(),
        absent: Vec::new(),
        done: BTreeSet::new(),
    };
    let mut findings = Vec::new();
    for watch in watched {
        match watch {
            Watch::File(path) => planner.file(&path),
            Watch::Tool(path) => planner.tool(&path),
            Watch::Headers(folder) => planner.headers(&folder),
            Watch::Sources(folder) => findings.extend(planner.sources(&folder)),
            Watch::Absent(path) if path.exists() => {}
            Watch::Absent(path) => planner.absent.push(path),
            Watch::Always => planner.always(),
        }
    }
    let mut absent = std::mem::take(&mut planner.absent);
    absent.retain(|path| !planner.is_covered(path));
    let links = out_dir.join("cudalock").join("absent");
    match link_to_absent(&links, &absent, first) {
        Ok(()) => planner.name(&links),
        Err(_) if cfg!(unix) && !absent.is_empty() => planner.always(),
        Err(_) => {}
    }
    Plan {
        paths: planner.paths,
        findings,
    }
}

impl Planner<'_> {
    fn always(&mut self) {
        let never = self.out_dir.join("cudalock").join("always-run-again");
        self.paths.push(never.display().to_string());
    }

    fn name(&mut self, path: &Path) {
        match path.to_str() {
            Some(text) if !text.contains(text::is_control) && text.trim() == text => {
                self.paths.push(text.to_owned());
            }
            // A path that cannot be written on one line cannot be watched.
            _ => self.always(),
        }
    }

    fn is_first_time(&mut self, task: &str, path: &Path) -> bool {
        self.done.insert(format!("{task} {}", path.display()))
    }

    /// What is in `OUT_DIR` was written by this very run, and would always look newer than it.
    fn is_covered(&self, path: &Path) -> bool {
        let is_below = |folder: &Path| {
            path.strip_prefix(folder)
                .is_ok_and(|rest| !rest.iter().any(|it| it == ".."))
        };
        path.starts_with(self.out_dir) || self.whole.iter().any(|it| is_below(it))
    }

    fn file(&mut self, path: &Path) {
        if path.starts_with(self.out_dir) {
            return;
        }
        self.name(path);
        // What a link leads to can be replaced in a folder of its own.
        if path.is_symlink() {
            let real = files::real(path);
            self.headers(real.parent().unwrap_or(&real));
        }
    }

    /// Watches all that is in a folder, unless it holds the build's own output or `fits` refuses it.
    fn whole_folder(&mut self, folder: &Path, fits: &dyn Fn(&Path) -> bool) -> bool {
        if self.is_covered(folder) {
            return true;
        }
        if !folder.is_dir() || self.real_out_dir.starts_with(files::real(folder)) || !fits(folder) {
            return false;
        }
        self.name(folder);
        self.whole.push(folder.to_owned());
        true
    }

    /// Watches for entries of a folder to come and go, and for a link to it to be pointed elsewhere.
    fn entries(&mut self, folder: &Path) {
        if let Some(path) = shallow(folder) {
            self.name(&path);
        }
    }

    fn headers(&mut self, folder: &Path) {
        let folder: PathBuf = folder.components().collect();
        if self.is_covered(&folder) || !self.is_first_time("headers", &folder) {
            return;
        }
        if !folder.exists() {
            return self.absent.push(folder);
        }
        // Rust files are edited all day, and some build scripts write them.
        let is_unwelcome =
            |name: &str| cfg!(target_os = "linux") && (name.ends_with(".rs") || name == ".git");
        let fits = |it: &Path| holds_at_most(it, MOST_HEADERS, &is_unwelcome);
        if !self.whole_folder(&folder, &fits) {
            self.entries(&folder);
        }
        for step in folder.ancestors().skip(1) {
            if !self.out_dir.starts_with(step)
                && self.is_first_time("link", step)
                && step.is_symlink()
            {
                self.entries(step);
            }
        }
    }

    fn sources(&mut self, folder: &Path) -> Option<Finding> {
        let folder: PathBuf = folder.components().collect();
        if self.whole_folder(&folder, &|_| true) {
            return None;
        }
        self.entries(&folder);
        let message = format!(
            "Cargo may not notice a new source below {}, because the target folder is inside it",
            folder.display()
        );
        let finding = Finding::remark(Code::NotJudged, message);
        Some(finding.help("keep the sources in a folder of their own, such as `cuda/`"))
    }

    fn tool(&mut self, path: &Path) {
        if !path.exists() || path.starts_with(self.out_dir) {
            return;
        }
        let real = files::real(path);
        self.beside_a_tool(&real);
        self.links_on_the_way(path, &real, 0);
        self.name(path);
    }

    /// A folder such as `/usr/bin` changes with every package that is installed, so it is left out.
    fn beside_a_tool(&mut self, tool: &Path) {
        let folder = tool.parent().unwrap_or(tool);
        let fits = |it: &Path| holds_at_most(it, MOST_BESIDE_A_TOOL, &|_| false);
        if self.is_first_time("tool", folder)
            && !self.whole_folder(folder, &fits)
            && folder.join("nvcc.profile").exists()
        {
            self.entries(folder);
        }
    }

    /// Watches each link that leads to a tool, as in `/usr/local/cuda` -> `/etc/alternatives/cuda`.
    fn links_on_the_way(&mut self, path: &Path, real: &Path, depth: usize) {
        for step in path.ancestors().filter(|_| depth < 8) {
            let (Ok(target), Some(parent)) = (fs::read_link(step), step.parent()) else {
                continue;
            };
            if !self.is_first_time("link", step) {
                continue;
            }
            // `/bin` and `/lib` are links too, to folders that change all the time.
            let is_the_systems = parent.parent().is_none() && !real.with_file_name("nvcc").exists();
            if !step.is_dir() {
                self.beside_a_tool(step);
            } else if !is_the_systems && !self.out_dir.starts_with(step) {
                self.entries(step);
            }
            self.links_on_the_way(&parent.join(target), real, depth + 1);
        }
    }
}

/// A name for a folder that makes Cargo look at the folder's own date, and at nothing in it.
///
/// Slashes pad the path to the longest that Linux takes, so that no entry of the folder can be reached
/// through it, and Cargo passes over what it cannot reach. The `/..` keeps Cargo from cutting off the
/// package's path. Were Cargo to tidy the name, scripts would run too often, never too seldom.
fn shallow(folder: &Path) -> Option<PathBuf> {
    let text = folder.to_str().filter(|_| cfg!(target_os = "linux"))?;
    let padding = "/".repeat(LONGEST_PATH.checked_sub("/..".len() + text.len())?);
    let path = PathBuf::from(format!("/..{padding}{text}"));
    (path.is_dir() && !path.join(".").exists()).then_some(path)
}

/// Whether there are at most `most` entries below a folder, and none with an unwelcome name.
fn holds_at_most(folder: &Path, most: usize, is_unwelcome: &dyn Fn(&str) -> bool) -> bool {
    let (mut pending, mut count) = (vec![folder.to_owned()], 0);
    while let Some(folder) = pending.pop() {
        let Ok(entries) = fs::read_dir(folder) else {
            continue;
        };
        for entry in entries.flatten() {
            count += 1;
            if count > most || is_unwelcome(&entry.file_name().to_string_lossy()) {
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
        let name = crate::read::entry::digest(path.as_os_str().as_encoded_bytes());
        let link = folder.join(format!("{name:032x}"));
        match std::os::unix::fs::symlink(path, link) {
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull => return Err(error),
            // It is there already, or this file system has no links.
            _ => {}
        }
    }
    fs::File::open(folder)?
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 29))
}

#[cfg(not(unix))]
fn link_to_absent(_: &Path, _: &[PathBuf], _: bool) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
