//! Telling Cargo: link lines, warnings, and when to run the script again.
//!
//! Cargo takes any line of a script's output as an order, so all of them are printed here, and none
//! with a line end in it. A script may build several times; what it has said is kept to say it once.

mod rerun;

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use crate::model::{Code, Finding, text};
use crate::observe::{Env, Platform, lock};
use crate::read::record::{self, Record};

#[derive(Debug)]
pub enum Directive {
    LinkSearch(PathBuf),
    LinkLib(String),
    /// For dependents, as `DEP_<LINKS>_<KEY>`.
    Metadata(&'static str, String),
    /// The folders that hold the shared libraries that were linked.
    RunPath(Vec<PathBuf>),
}

#[derive(Default)]
struct Said {
    lines: BTreeSet<String>,
    record: Record,
    run_path: Vec<PathBuf>,
    has_links: bool,
}

static SAID: LazyLock<Mutex<Said>> = LazyLock::new(Mutex::default);

fn line(key: &str, value: impl Display) -> String {
    format!("cargo:{key}={}", text::printable(&value.to_string()))
}

impl Said {
    fn once(&mut self, key: &str, value: impl Display) {
        let line = line(key, value);
        if !self.lines.contains(&line) {
            println!("{line}");
            self.lines.insert(line);
        }
    }

    fn save(&self, env: &Env) {
        // Only a later `check` reads it, and that does without.
        if let Some(path) = env
            .untracked("OUT_DIR")
            .map(|it| Path::new(it).join(record::FILE))
        {
            let _ = path.parent().map(std::fs::create_dir_all);
            let _ = std::fs::write(path, self.record.encode());
        }
    }
}

pub fn directives(directives: Vec<Directive>) {
    let mut said = lock(&SAID);
    for directive in directives {
        match directive {
            Directive::LinkSearch(folder) => said.once(
                "rustc-link-search",
                format_args!("native={}", folder.display()),
            ),
            // rustc refuses a library with modifiers that is named twice. Any other is named again
            // after each library that needs it, since order matters to the linker.
            Directive::LinkLib(library) if library.contains(':') => {
                said.once("rustc-link-lib", library)
            }
            Directive::LinkLib(library) => println!("{}", line("rustc-link-lib", library)),
            Directive::Metadata(key, value) => println!("{}", line(key, value)),
            Directive::RunPath(folders) => {
                said.run_path.extend(folders);
                if let Some(list) = std::env::join_paths(&said.run_path)
                    .ok()
                    .filter(|it| !it.is_empty())
                {
                    said.once("cuda_run_path", list.to_string_lossy());
                }
            }
        }
    }
}

/// Shows warnings and notes as Cargo's warnings, and keeps them for a later `check`.
pub fn findings(env: &Env, findings: &[Finding]) {
    let mut said = lock(&SAID);
    for finding in findings {
        if !said.record.findings.contains(finding) {
            for text in finding.to_string().lines() {
                println!("{}", line("warning", text));
            }
            said.record.findings.push(finding.clone());
        }
    }
    said.save(env);
}

/// Keeps what was built for a later `check`.
pub fn record(env: &Env, library: Option<record::Library>, modules: &[PathBuf]) {
    let mut said = lock(&SAID);
    said.record.libraries.extend(library);
    said.record.modules.extend_from_slice(modules);
    said.save(env);
}

/// The runtimes that this script has linked so far.
pub fn runtimes() -> Vec<record::Linked> {
    lock(&SAID)
        .record
        .libraries
        .iter()
        .filter_map(|it| it.runtime.clone())
        .collect()
}

/// The folders of the shared libraries that this script has linked so far.
pub fn run_path() -> Vec<PathBuf> {
    lock(&SAID).run_path.clone()
}

pub fn embed_run_path(env: &Env, folders: &[PathBuf]) {
    if Platform::of(env).is_windows() {
        return;
    }
    for folder in folders.iter().map(|it| it.to_string_lossy()) {
        if folder.contains([':', '$']) || folder.contains(text::is_control) {
            let message =
                format!("{folder} cannot be a run-time path, in which `:` and `$` have meanings");
            findings(env, &[Finding::warning(Code::LibraryNotFound, message)]);
        } else {
            // `-Wl,` would split the path at a comma.
            for argument in ["-Xlinker".to_owned(), format!("-rpath={folder}")] {
                println!("{}", line("rustc-link-arg", argument));
            }
        }
    }
}

/// Has the script run again when any variable or file that `env` was asked about changes.
pub fn dependencies(env: &Env) {
    let mut said = lock(&SAID);
    for name in env.variables_read() {
        said.once("rerun-if-env-changed", name);
    }
    let Some(out_dir) = env.untracked("OUT_DIR").map(Path::new) else {
        return;
    };
    let first = !std::mem::replace(&mut said.has_links, true);
    let plan = rerun::plan(out_dir, env.watched(), first);
    for path in plan.paths {
        said.once("rerun-if-changed", path);
    }
    drop(said);
    findings(env, &plan.findings);
}

/// Why files are compiled. `cargo build -vv` shows it, and so does `CUDALOCK_VERBOSE=1`.
pub enum Log {
    Silent,
    Stderr,
    Warnings,
}

impl Log {
    pub fn new(env: &Env) -> Self {
        match env.untracked("CUDALOCK_VERBOSE") {
            Some(value) if value != "0" => Self::Warnings,
            _ => Self::Stderr,
        }
    }

    pub fn say(&self, message: fmt::Arguments) {
        let message = text::safe(message);
        match self {
            Self::Silent => {}
            Self::Stderr => eprintln!("cudalock: {message}"),
            Self::Warnings => println!("{}", line("warning", message)),
        }
    }
}
