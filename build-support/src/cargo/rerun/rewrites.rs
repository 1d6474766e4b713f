//! Noticing watched files that will look new to Cargo on every build.
//!
//! Cargo compares dates with the start of the script's last run, so a file that the script writes is
//! always newer. Such a file must still be watched, as someone may also edit it. It is reported once
//! two runs in a row have changed it, which leaves out a script that writes only what differs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cudalock_core::model::{Finding, order, text};
use cudalock_core::rules::reruns::{dated_in_the_future, written_on_every_run};
use cudalock_core::system::files;

use crate::cargo::Script;

/// How far ahead a date must be to be reported. The clock of a file server is often a little off.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

pub struct Rewrites {
    /// The file that lists what a run wrote, one path on each line.
    list: PathBuf,
    /// When Cargo started this run. `None` with any other build tool.
    started: Option<SystemTime>,
    /// When the previous run last called cudalock, and when it ended.
    previous_tail: Option<(SystemTime, SystemTime)>,
    written_before: String,
    written: BTreeSet<String>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

impl Rewrites {
    pub fn read(out_dir: &Path) -> Self {
        let list = out_dir.join("cudalock").join("written");
        // Cargo writes the first of these files before it runs a script, and the second afterwards.
        let started = modified(&out_dir.with_file_name("invoked.timestamp"));
        let ended = modified(&out_dir.with_file_name("root-output"));
        Self {
            started,
            previous_tail: modified(&list).zip(ended),
            written_before: fs::read_to_string(&list).unwrap_or_default(),
            written: BTreeSet::new(),
            list,
        }
    }

    /// `always-reruns` for the `watched` paths, and for all that is below those in the package.
    pub fn judge(&mut self, script: &Script, watched: &[String]) -> Vec<Finding> {
        let Some(started) = self.started else {
            return Vec::new();
        };
        let before = order::set_of(self.written_before.lines().map(str::to_owned));
        let future = SystemTime::now() + CLOCK_TOLERANCE;
        let (mut rewritten, mut postdated) = (BTreeSet::new(), BTreeSet::new());
        let mut pending: Vec<PathBuf> = watched.iter().map(PathBuf::from).collect();
        while let Some(path) = pending.pop() {
            let Ok(metadata) = fs::symlink_metadata(&path) else {
                continue;
            };
            if metadata.is_dir() && path.starts_with(script.env.cwd()) {
                pending.extend(files::list(&path));
            }
            let date = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            // What changes during a call of cudalock is an edit, as the script is waiting then.
            // Dates move in ticks of some milliseconds, so a quick script's write can equal the start.
            let is_before_call = started <= date && date <= script.called_at;
            let is_after_call = self
                .previous_tail
                .is_some_and(|(call, end)| call <= date && date <= end);
            if is_before_call || is_after_call {
                let name = path.display().to_string();
                if before.contains(&name) {
                    rewritten.insert(path);
                }
                self.written.insert(name);
            } else if date > future {
                postdated.insert(path);
            }
        }
        let _ = self.list.parent().map(fs::create_dir_all);
        let _ = fs::write(&self.list, text::join(&self.written, "\n"));

        // Replacing a file also changes its folder, which is no cause of its own.
        let mut causes: Vec<PathBuf> = Vec::new();
        for path in rewritten {
            causes.pop_if(|folder| path.starts_with(folder));
            causes.push(path);
        }
        let postdated: Vec<PathBuf> = postdated.into_iter().collect();
        let findings = written_on_every_run(&causes).into_iter();
        findings.chain(dated_in_the_future(&postdated)).collect()
    }
}
