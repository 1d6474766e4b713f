//! The calls that run a build and tell Cargo about it.

use std::path::PathBuf;

use super::choose::{self, Purpose, Seen};
use super::outcome::{Findings, Stop};
use super::plan::Kind;
use super::product::Product;
use super::{Artifacts, Build, Config, Error, product};
use crate::judge::crates::{self, Choice};
use crate::model::Finding;
use crate::observe::Env;
use crate::report::{self, Directive, Log};

impl Build {
    /// The toolkit, runtime and targets that [`compile`](Self::compile) would use, with nothing compiled.
    ///
    /// ```no_run
    /// let mut build = cudalock::Build::new();
    /// println!("cargo::rustc-check-cfg=cfg(has_cuda)");
    /// match build.resolve() {
    ///     Ok(config) => {
    ///         if config.release() >= cudalock::Release::new(12, 8) {
    ///             build.file("cuda/fp4.cu");
    ///         }
    ///         build.file("cuda/nms.cu").compile("kernels");
    ///         println!("cargo::rustc-cfg=has_cuda");
    ///     }
    ///     Err(error) if error.code() == "toolkit-not-found" => {} // Go on without CUDA.
    ///     Err(error) => error.exit(),
    /// }
    /// ```
    pub fn resolve(&self) -> Result<Config, Error> {
        self.resolve_for(Purpose::Objects)
    }

    /// Like [`resolve`](Self::resolve), for [`compile_ptx`](Self::compile_ptx) and its kin. They link no
    /// runtime, so none is looked for or judged.
    pub fn resolve_modules(&self) -> Result<Config, Error> {
        self.resolve_for(Purpose::Modules)
    }

    fn resolve_for(&self, purpose: Purpose) -> Result<Config, Error> {
        let env = Env::capture();
        let mut findings = Findings::default();
        let result = choose::choose(self, &env, purpose, &mut Seen::default(), &mut findings);
        let result = findings.conclude(result);
        report::dependencies(&env);
        let (config, findings) = result?;
        report::findings(&env, &findings);
        Ok(config)
    }

    /// Compiles the sources into the static library `name`, verifies it, and links it with its runtime.
    ///
    /// On any error this prints the findings and ends the build script.
    pub fn compile(&self, name: &str) -> Artifacts {
        self.run_or_exit(Kind::Object, name)
    }

    /// Like [`compile`](Self::compile), but returns the findings. On an error nothing is linked.
    pub fn try_compile(&self, name: &str) -> Result<Artifacts, Error> {
        self.try_run(Kind::Object, name)
    }

    /// Compiles each source to `$OUT_DIR/<name>/<stem>.ptx`, for the lowest target, and links nothing.
    ///
    /// `$OUT_DIR/<name>.rs` gets a `&str` constant for each: `ROI_ALIGN` for `roi_align.cu`.
    /// On any error this prints the findings and ends the build script.
    pub fn compile_ptx(&self, name: &str) -> Artifacts {
        self.run_or_exit(Kind::Ptx, name)
    }

    /// Like [`compile_ptx`](Self::compile_ptx), but returns the findings.
    pub fn try_compile_ptx(&self, name: &str) -> Result<Artifacts, Error> {
        self.try_run(Kind::Ptx, name)
    }

    /// Like [`compile_ptx`](Self::compile_ptx), with machine code for exactly one target, as aligned `&[u8]`.
    pub fn compile_cubin(&self, name: &str) -> Artifacts {
        self.run_or_exit(Kind::Cubin, name)
    }

    /// Like [`compile_cubin`](Self::compile_cubin), but returns the findings.
    pub fn try_compile_cubin(&self, name: &str) -> Result<Artifacts, Error> {
        self.try_run(Kind::Cubin, name)
    }

    /// Like [`compile_ptx`](Self::compile_ptx), with the code of every target, as aligned `&[u8]`.
    pub fn compile_fatbin(&self, name: &str) -> Artifacts {
        self.run_or_exit(Kind::Fatbin, name)
    }

    /// Like [`compile_fatbin`](Self::compile_fatbin), but returns the findings.
    pub fn try_compile_fatbin(&self, name: &str) -> Result<Artifacts, Error> {
        self.try_run(Kind::Fatbin, name)
    }

    /// Cargo always reruns a script that failed, and would show its rerun lines ahead of the findings.
    fn run_or_exit(&self, kind: Kind, name: &str) -> Artifacts {
        let env = Env::capture();
        let artifacts = self
            .run(&env, kind, name)
            .unwrap_or_else(|error| error.exit());
        report::dependencies(&env);
        artifacts
    }

    fn try_run(&self, kind: Kind, name: &str) -> Result<Artifacts, Error> {
        let env = Env::capture();
        let result = self.run(&env, kind, name);
        report::dependencies(&env);
        result
    }

    fn run(&self, env: &Env, kind: Kind, name: &str) -> Result<Artifacts, Error> {
        let mut findings = Findings::default();
        let result = product::make(self, env, kind, name, &Log::new(env), &mut findings);
        announce(env, result, findings)
    }
}

/// Tells Cargo and dependents what was made, unless there is any error.
pub(super) fn announce(
    env: &Env,
    result: Result<(Product, Option<Config>), Stop>,
    mut findings: Findings,
) -> Result<Artifacts, Error> {
    let runtime = result
        .as_ref()
        .ok()
        .and_then(|(_, config)| runtime_of(config.as_ref()?));
    if let Some(own) = &runtime {
        findings.add(other_runtimes(env, own));
    }
    let ((product, config), findings) = findings.conclude(result)?;

    let mut directives = product.directives;
    if let Some(config) = &config {
        directives.push(Directive::Metadata(
            "cuda_release",
            config.release().to_string(),
        ));
        directives.push(Directive::Metadata(
            "cuda_archs",
            config.archs().to_string(),
        ));
        directives.extend(runtime.map(|it| Directive::Metadata("cuda_runtime", it.to_string())));
        let modules = if product.library.is_some() {
            &[]
        } else {
            &product.files[..]
        };
        report::record(env, product.library, modules);
    }
    report::findings(env, &findings);
    report::directives(directives);
    Ok(Artifacts {
        config,
        files: product.files,
        findings,
    })
}

fn runtime_of(config: &Config) -> Option<Choice> {
    let library = &config.runtime()?.linker;
    Some(Choice {
        release: library.release?,
        shared: library.shared,
    })
}

/// The values that dependencies with a `links` key gave for `DEP_<LINKS>_<key>`, with their `links`.
fn from_dependencies<'a>(env: &'a Env, key: &str) -> Vec<(String, &'a std::ffi::OsStr)> {
    let (suffix, mut values) = (format!("_{key}"), Vec::new());
    for name in env.names() {
        let links = name
            .strip_prefix("DEP_")
            .and_then(|it| it.strip_suffix(&suffix));
        if let (Some(links), Some(value)) = (links, env.untracked(name)) {
            values.push((links.to_lowercase(), value));
        }
    }
    values
}

/// `multiple-runtimes`, as far as one script can see: its direct dependencies and its own other libraries.
fn other_runtimes(env: &Env, own: &Choice) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (links, value) in from_dependencies(env, "CUDA_RUNTIME") {
        if let Some(other) = value.to_str().and_then(Choice::parse) {
            let who = format!("the dependency that links `{links}`");
            findings.extend(crates::disagree(own, &who, &other));
        }
    }
    for earlier in report::runtimes() {
        let other = Choice {
            release: earlier.release,
            shared: earlier.shared,
        };
        findings.extend(crates::disagree(
            own,
            "another library of this build script",
            &other,
        ));
    }
    findings
}

/// Gives this package's binaries a run-time path to the shared CUDA libraries that were verified, so
/// that they start outside Cargo with no `LD_LIBRARY_PATH`.
///
/// Call it last in the build script of the final crate: a path cannot be handed on from a dependency.
/// It covers what this script compiled, and what its direct dependencies with a `links` key did. With
/// neither, it takes the runtime that `CUDALOCK_CUDART=shared` would. A static runtime needs no path.
///
/// The paths are this machine's, so leave it out of binaries that you ship.
pub fn embed_runtime_path() {
    let env = Env::capture();
    let mut folders: Vec<PathBuf> = report::run_path();
    for (_, list) in from_dependencies(&env, "CUDA_RUN_PATH") {
        folders.extend(std::env::split_paths(list));
    }
    let knows_runtime =
        !report::runtimes().is_empty() || !from_dependencies(&env, "CUDA_RUNTIME").is_empty();
    if folders.is_empty() && !knows_runtime && env.raw("DOCS_RS").is_none() {
        folders.extend(default_runtime_folder(&env));
        report::dependencies(&env);
    }
    report::embed_run_path(&env, &folders);
}

/// The folder of the shared runtime that a build would take. If no build could, none needs a path.
fn default_runtime_folder(env: &Env) -> Option<PathBuf> {
    let config = choose::choose(
        Build::new().cudart("shared").archs("portable"),
        env,
        Purpose::Objects,
        &mut Seen::default(),
        &mut Findings::default(),
    );
    let config = config.ok()?;
    let runtime = config.runtime().filter(|it| it.linker.shared)?;
    Some(runtime.linker.path.parent()?.to_owned())
}
