//! For `doctor`: what this machine has, and what a build would pick from it and why.

use std::path::PathBuf;

use super::choose::{self, Candidate, Purpose, Seen};
use super::outcome::Findings;
use super::{Build, Config};
use crate::model::{Finding, Release, known};
use crate::observe::gpu::Machine;
use crate::observe::library::{self, Library, RUNTIME};
use crate::observe::{Env, Platform, files, loader};
use crate::read::elf;

pub struct Survey {
    pub toolkits: Vec<Candidate>,
    pub runtimes: Vec<Runtime>,
    pub machine: Machine,
    /// What a build with no options would use, unless it could not get that far.
    pub picks: Option<Picks>,
    pub findings: Vec<Finding>,
}

pub struct Runtime {
    pub path: PathBuf,
    pub release: Option<Release>,
    pub shared: bool,
    pub how: String,
}

pub struct Picks {
    pub config: Config,
    /// Words for why each was picked.
    pub nvcc: String,
    pub host_compiler: String,
    pub runtime: Option<Runtime>,
    pub targets: String,
}

impl From<&Library> for Runtime {
    fn from(library: &Library) -> Self {
        Self {
            path: library.path.clone(),
            release: library.release,
            shared: library.shared,
            how: library.how.clone(),
        }
    }
}

pub fn survey(env: &Env) -> Survey {
    let (mut seen, mut findings) = (Seen::default(), Findings::default());
    let result = choose::choose(
        &Build::new(),
        env,
        Purpose::Survey,
        &mut seen,
        &mut findings,
    );
    let config = result.as_ref().ok().cloned();
    let findings = findings
        .conclude(result)
        .map_or_else(|error| error.findings().to_vec(), |(_, findings)| findings);
    Survey {
        runtimes: runtimes(env, config.as_ref()),
        toolkits: seen.candidates,
        machine: seen.machine,
        picks: config.map(picks),
        findings,
    }
}

fn picks(config: Config) -> Picks {
    let targets = match &config.settings.wish {
        Some(wish) => format!("from {}", wish.origin),
        None if config.machine.gpus.is_empty() => "the portable list".to_owned(),
        None => "for this machine's GPUs".to_owned(),
    };
    Picks {
        nvcc: config.origin.clone(),
        host_compiler: config.compiler.to_string(),
        runtime: config.runtime().map(|it| Runtime::from(&it.linker)),
        targets,
        config,
    }
}

/// Those of the toolkit, and those that the loader would give a program for each soname.
fn runtimes(env: &Env, config: Option<&Config>) -> Vec<Runtime> {
    let platform = Platform::of(env);
    let mut found = Vec::new();
    for folder in config.iter().flat_map(|it| it.lib_dirs()) {
        let own =
            [false, true].map(|shared| library::find_in(folder, RUNTIME, shared, &platform, None));
        found.extend(
            own.into_iter()
                .flatten()
                .map(|path| (path, "in the toolkit".to_owned())),
        );
    }
    let mut sonames: Vec<String> = known::releases()
        .map(|it| {
            format!(
                "libcudart.so.{}",
                if it.major() == 11 {
                    "11.0".to_owned()
                } else {
                    it.family()
                }
            )
        })
        .collect();
    sonames.dedup();
    for (soname, machine) in sonames
        .iter()
        .zip(std::iter::repeat(elf::Machine::of_target_arch(
            platform.cpu(),
        )))
    {
        let query = machine.map(|machine| loader::Query {
            soname,
            machine,
            runpath: &[],
            leave_out: &[],
        });
        let hit = query.and_then(|it| loader::find(env, &it).ok());
        found.extend(hit.map(|it| {
            (
                it.path,
                format!("what a program that needs {soname} loads, {}", it.how),
            )
        }));
    }
    found.dedup_by_key(|(path, how)| (files::real(path), how.clone()));
    let open = |(path, how): (PathBuf, String)| Library::open(env, RUNTIME, &path, how).ok();
    found
        .into_iter()
        .filter_map(open)
        .map(|it| Runtime::from(&it))
        .collect()
}
