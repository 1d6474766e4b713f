//! Running Cargo, and reading what it reports.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cargo_metadata::{Artifact, BuildScript, Message, Metadata, MetadataCommand, PackageId};
use cudalock_core::formats::record::FAILURES_VARIABLE;
use cudalock_core::model::text::safe;
use cudalock_core::system::Env;

use super::manifest;
use crate::paths::{path_argument, typed_path};

#[derive(clap::Args)]
#[group(id = "cargo")]
pub struct CargoArguments {
    /// The Cargo.toml to build, and to take settings from
    #[arg(long, value_name = "PATH", value_parser = path_argument())]
    manifest_path: Option<OsString>,

    /// Build this package, and not the whole workspace; repeatable
    #[arg(long, short, value_name = "NAME")]
    package: Vec<String>,

    /// Build with the release profile
    #[arg(long)]
    release: bool,

    /// Further arguments for Cargo, such as `--features cuda`
    #[arg(last = true, value_name = "ARGS")]
    rest: Vec<OsString>,
}

impl CargoArguments {
    /// Whether any of them makes sense only for a build.
    pub fn asks_for_build(&self) -> bool {
        self.release || !self.package.is_empty() || !self.rest.is_empty()
    }

    /// Those of the further arguments that name features.
    fn features(&self) -> Vec<&OsStr> {
        let mut features = Vec::new();
        let mut words = self.rest.iter().map(OsString::as_os_str);
        while let Some(word) = words.next() {
            match word.to_str().unwrap_or_default() {
                "--features" | "-F" => features.extend([word].into_iter().chain(words.next())),
                joined if joined.starts_with("--features=") || joined.starts_with("-F") => {
                    features.push(word)
                }
                _ => {}
            }
        }
        features
    }

    /// The `Cargo.toml` that `--manifest-path` names, by file or by folder, or else the nearest
    /// one.
    pub fn manifest(&self, env: &Env) -> Option<PathBuf> {
        match self
            .manifest_path
            .as_ref()
            .map(|typed| typed_path(env, typed))
        {
            Some(folder) if folder.is_dir() => Some(folder.join("Cargo.toml")),
            named => named.or_else(|| manifest::nearest(env.cwd())),
        }
    }
}

/// Runs Cargo commands on one workspace.
pub struct Cargo<'a> {
    pub env: &'a Env,
    pub manifest: &'a Path,
}

/// What `cargo build` or `cargo check` reported.
#[derive(Default)]
pub struct BuildReport {
    pub succeeded: bool,
    pub artifacts: Vec<Artifact>,
    /// The build scripts that succeeded, in this build or in an earlier one.
    pub script_runs: Vec<BuildScript>,
    /// Everything that Cargo wrote to standard error.
    pub stderr: String,
}

impl Cargo<'_> {
    fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(self.env.untracked("CARGO").unwrap_or("cargo".as_ref()));
        command
            .args([subcommand, "--color=never", "--manifest-path"])
            .arg(self.manifest)
            .stdin(Stdio::null());
        command
    }

    /// Runs `build` or `check`, and forwards Cargo's progress to standard error. A build script that
    /// meets an error leaves a record of it in `failures_folder`.
    pub fn build(
        &self,
        subcommand: &str,
        arguments: &CargoArguments,
        failures_folder: &Path,
    ) -> io::Result<BuildReport> {
        let (stderr_reader, stderr_writer) = io::pipe()?;
        let progress = std::thread::spawn(|| show_progress(stderr_reader));
        let output = self
            .command(subcommand)
            .args(["--message-format=json-render-diagnostics", "--keep-going"])
            .args(arguments.package.is_empty().then_some("--workspace"))
            .args(
                arguments
                    .package
                    .iter()
                    .map(|name| format!("--package={name}")),
            )
            .args(arguments.release.then_some("--release"))
            .args(&arguments.rest)
            .env(FAILURES_VARIABLE, failures_folder)
            .stderr(stderr_writer)
            .output()?;

        let mut report = BuildReport {
            succeeded: output.status.success(),
            stderr: progress.join().unwrap_or_default(),
            ..BuildReport::default()
        };
        for message in Message::parse_stream(String::from_utf8_lossy(&output.stdout).as_bytes()) {
            match message? {
                Message::CompilerArtifact(artifact) => report.artifacts.push(artifact),
                Message::BuildScriptExecuted(run) => report.script_runs.push(run),
                _ => {}
            }
        }
        Ok(report)
    }

    /// The workspace's own packages.
    pub fn metadata(&self) -> cargo_metadata::Result<Metadata> {
        MetadataCommand::new()
            .manifest_path(self.manifest)
            .no_deps()
            .exec()
    }

    /// The names of a package and of the packages that may be linked into it.
    ///
    /// `cargo metadata` has this graph too, but would download the dependencies of every platform.
    pub fn packages_linked_into(
        &self,
        package: &PackageId,
        arguments: &CargoArguments,
    ) -> io::Result<BTreeSet<String>> {
        let tree = |features: &[&OsStr]| {
            self.command("tree")
                .args(["--offline", "--edges=normal,no-proc-macro", "--prefix=none"])
                .args(features)
                .arg(format!("--package={package}"))
                .output()
        };
        // Only the build's own arguments show a feature such as `candle-core/cuda`.
        let chosen = arguments.features();
        let mut listing = tree(&[&chosen[..], &["--all-features".as_ref()]].concat())?;
        // The dependencies of a feature that the build left off may never have been downloaded, and a
        // chosen feature may be another member's.
        for features in [&chosen[..], &["--all-features".as_ref()], &[]] {
            if !listing.status.success() {
                listing = tree(features)?;
            }
        }
        if !listing.status.success() {
            let stderr = String::from_utf8_lossy(&listing.stderr);
            return Err(io::Error::other(stderr.into_owned()));
        }
        let listing = String::from_utf8_lossy(&listing.stdout);
        // Each line starts with a package's name, as in `libc v0.2.170`.
        Ok(listing
            .lines()
            .filter_map(|line| line.split(' ').next())
            .map(str::to_owned)
            .collect())
    }
}

/// Prints each line as it arrives, and returns the whole text.
fn show_progress(stream: io::PipeReader) -> String {
    let mut stderr = String::new();
    for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // GitHub Actions would run a line that starts with `::` as a workflow command.
        let prefix = if line.trim_start().starts_with("::") {
            "| "
        } else {
            ""
        };
        eprintln!("{prefix}{}", safe(&line));
        stderr += &format!("{line}\n");
    }
    stderr
}
