//! Building the workspace, and learning from Cargo what that produced.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cudalock::Finding;
use cudalock::internal::gate::refusal;
use cudalock::internal::gate::workspace::{self, Script};
use cudalock::internal::observe::{Env, platform};
use serde_json::Value;

use super::manifest;
use crate::output::human::safe;
use crate::{path_argument, typed_path};

#[derive(clap::Args)]
#[group(id = "cargo")]
#[command(next_help_heading = "Options for the build, when no PATH is given")]
pub struct Arguments {
    /// The Cargo.toml to build, and to take settings from
    #[arg(long, value_name = "PATH", value_parser = path_argument())]
    manifest_path: Option<OsString>,

    /// Build this package, and not the whole workspace; repeatable
    #[arg(long, short, value_name = "NAME", conflicts_with = "paths")]
    package: Vec<String>,

    /// Build with the release profile
    #[arg(long, conflicts_with = "paths")]
    release: bool,

    /// Further arguments for `cargo build`, such as `--features cuda`
    #[arg(last = true, value_name = "ARGS", conflicts_with = "paths")]
    rest: Vec<OsString>,
}

impl Arguments {
    pub fn manifest(&self, env: &Env) -> Option<PathBuf> {
        let named = self.manifest_path.as_ref().map(|it| typed_path(env, it));
        let named = named.map(|it| {
            if it.is_dir() {
                it.join("Cargo.toml")
            } else {
                it
            }
        });
        named.or_else(|| manifest::nearest(env.cwd()))
    }
}

#[derive(Default)]
pub struct Build {
    pub products: Vec<PathBuf>,
    /// The folders that `cargo run` would add to the loader's path.
    pub link_folders: Vec<PathBuf>,
    /// What the build scripts said, and what their records say when held together.
    pub findings: Vec<Finding>,
    /// Why there is nothing to check, if so.
    pub failure: Option<Finding>,
}

fn cargo(env: &Env, subcommand: &str, manifest: &Path) -> Command {
    let mut command = Command::new(env.untracked("CARGO").unwrap_or("cargo".as_ref()));
    command
        .args([subcommand, "--color=never", "--manifest-path"])
        .arg(manifest);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// What a run of Cargo gave.
struct Run {
    succeeded: bool,
    messages: Vec<Value>,
    log: String,
}

/// Runs Cargo, and passes its progress on to standard error.
fn run(mut command: Command) -> std::io::Result<Run> {
    let mut child = command.spawn()?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let progress = std::thread::spawn(|| {
        let mut log = String::new();
        let lines = stderr
            .into_iter()
            .flat_map(|it| BufReader::new(it).split(b'\n'));
        for line in lines.map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line);
            // A CI runner acts on a line that starts with `::`.
            let guard = if line.trim_start().starts_with("::") {
                "| "
            } else {
                ""
            };
            eprintln!("{guard}{}", safe(&line));
            log += &format!("{line}\n");
        }
        log
    });
    let mut bytes = Vec::new();
    stdout
        .map(|mut it| it.read_to_end(&mut bytes))
        .transpose()?;
    let lines = bytes.split(|&byte| byte == b'\n');
    Ok(Run {
        succeeded: child.wait()?.success(),
        messages: lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect(),
        log: progress.join().unwrap_or_default(),
    })
}

fn items<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[key].as_array().into_iter().flatten()
}

fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

/// Whether a target of Cargo's is of one of these kinds.
fn is_of_kind(target: &Value, kinds: &[&str]) -> bool {
    items(target, "kind").any(|kind| kinds.iter().any(|it| kind == it))
}

pub fn build(env: &Env, arguments: &Arguments) -> Result<Build, Finding> {
    let no_workspace = || {
        refusal(
            env.cwd(),
            "no PATH is named, and there is no Cargo.toml here or above",
        )
    };
    let manifest = &arguments.manifest(env).ok_or_else(no_workspace)?;
    let run = |command| {
        run(command).map_err(|why| refusal(manifest, format_args!("Cargo cannot be run: {why}")))
    };

    let mut command = cargo(env, "build", manifest);
    command.args(["--message-format=json-render-diagnostics", "--keep-going"]);
    command.args(arguments.package.is_empty().then_some("--workspace"));
    command.args(
        arguments
            .package
            .iter()
            .map(|name| format!("--package={name}")),
    );
    command
        .args(arguments.release.then_some("--release"))
        .args(&arguments.rest);
    let built = run(command)?;

    let mut build = Build {
        findings: workspace::errors_in(&built.log),
        ..Build::default()
    };
    let graph = Graph::of(&built.messages);
    let mut members = cargo(env, "metadata", manifest);
    members.args(["--format-version=1", "--no-deps"]);
    let metadata = run(members)?.messages.pop().unwrap_or_default();
    let scripts = graph.scripts()?;
    build.add_products(&graph, &scripts, &metadata);
    build
        .findings
        .extend(scripts.iter().flat_map(|(_, script)| script.warnings()));

    for member in items(&metadata, "packages").filter(|_| scripts.len() > 1) {
        if items(member, "targets")
            .any(|it| is_of_kind(it, &["bin", "cdylib", "dylib", "staticlib"]))
        {
            let linked = linked_into(env, manifest, text(member, "id"));
            let own = scripts.iter().map(|(_, script)| script);
            let own: Vec<&Script> = own.filter(|it| linked.contains(&it.package)).collect();
            let manifest = Path::new(text(member, "manifest_path"));
            build.findings.extend(workspace::crates_of(
                text(member, "name"),
                manifest,
                &own,
                &built.log,
            ));
        }
    }
    if !built.succeeded {
        build.failure = Some(refusal(manifest, "the build failed, as Cargo says above"));
    } else if build.products.is_empty() {
        build.failure = Some(refusal(
            manifest,
            "the build made no program, shared library or GPU code",
        ));
    }
    Ok(build)
}

/// The names of a package and of the packages that may be linked into it.
fn linked_into(env: &Env, manifest: &Path, package: &str) -> BTreeSet<String> {
    let mut tree = cargo(env, "tree", manifest);
    tree.args([
        "--offline",
        "--all-features",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    ]);
    let listing = tree
        .arg(format!("--package={package}"))
        .output()
        .map(|it| it.stdout);
    let listing = String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned();
    listing
        .lines()
        .filter_map(|it| it.split(' ').next())
        .map(str::to_owned)
        .collect()
}

/// Cargo's messages, sorted by kind.
struct Graph<'a> {
    artifacts: Vec<&'a Value>,
    script_runs: Vec<&'a Value>,
    manifests: BTreeMap<&'a str, &'a Path>,
}

impl<'a> Graph<'a> {
    fn of(messages: &'a [Value]) -> Self {
        let with_reason =
            |reason: &str| Vec::from_iter(messages.iter().filter(|it| it["reason"] == reason));
        let artifacts = with_reason("compiler-artifact");
        let manifest =
            |it: &&'a Value| (text(it, "package_id"), Path::new(text(it, "manifest_path")));
        Self {
            manifests: artifacts.iter().map(manifest).collect(),
            script_runs: with_reason("build-script-executed"),
            artifacts,
        }
    }

    /// The build scripts that left a record, each with its package's id.
    fn scripts(&self) -> Result<Vec<(&'a str, Script)>, Finding> {
        let mut scripts = Vec::new();
        for run in &self.script_runs {
            let id = text(run, "package_id");
            let manifest = self
                .manifests
                .get(id)
                .copied()
                .unwrap_or(Path::new("Cargo.toml"));
            let script = Script::read(package_name(id), manifest, text(run, "out_dir").as_ref())?;
            scripts.extend(script.map(|script| (id, script)));
        }
        // Cargo reports in the order of finishing.
        scripts.sort_by_key(|(id, _)| *id);
        Ok(scripts)
    }
}

/// The `name` of `source#name@1.0`, or of `path+file:///name#1.0`.
fn package_name(id: &str) -> &str {
    let (source, fragment) = id.rsplit_once('#').unwrap_or((id, ""));
    let folder = source
        .split('?')
        .next()
        .and_then(|it| it.rsplit('/').next());
    fragment
        .split_once('@')
        .map(|(name, _)| name)
        .or(folder)
        .unwrap_or(id)
}

impl Build {
    fn add_products(&mut self, graph: &Graph, scripts: &[(&str, Script)], metadata: &Value) {
        let is_member = |id: &str| items(metadata, "workspace_members").any(|it| it == id);
        let mut finished = BTreeSet::new();
        for artifact in graph
            .artifacts
            .iter()
            .filter(|it| is_member(text(it, "package_id")))
        {
            if is_of_kind(&artifact["target"], &["custom-build", "proc-macro"]) {
                continue;
            }
            for file in items(artifact, "filenames").filter_map(Value::as_str) {
                if artifact["executable"] == file || file.ends_with(".so") || file.ends_with(".a") {
                    self.products.push(file.into());
                    finished.insert(text(artifact, "package_id"));
                }
            }
        }
        // A library for Rust alone has nothing finished, so what its script made is checked instead.
        let is_unfinished =
            |id: &str| !finished.contains(id) && (is_member(id) || finished.is_empty());
        for (_, script) in scripts.iter().filter(|(id, _)| is_unfinished(id)) {
            self.products
                .extend(script.record.libraries.iter().map(|it| it.archive.clone()));
            self.products.extend(script.record.modules.iter().cloned());
        }
        self.products.sort();

        for run in &graph.script_runs {
            // `OUT_DIR` is `<profile>/build/<package>/out`, and Cargo adds only what is in `<profile>`.
            let out_dir = Path::new(text(run, "out_dir"));
            let profile = platform::profile_folder(out_dir);
            let paths = items(run, "linked_paths").filter_map(Value::as_str);
            let folders = paths.map(|it| {
                Path::new(
                    it.split_once("=/")
                        .map_or(it, |(kind, _)| &it[kind.len() + 1..]),
                )
            });
            let inside =
                folders.filter(|it| profile.is_some_and(|profile| it.starts_with(profile)));
            self.link_folders.extend(inside.map(Path::to_owned));
        }
    }
}
