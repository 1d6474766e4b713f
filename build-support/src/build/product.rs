//! One call of `compile` or its kin, from the settings to the files.

use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::choose::{self, Purpose, Seen};
use super::compile::Compiler;
use super::nvcc::Nvcc;
use super::outcome::{Findings, Stop};
use super::package::Package;
use super::plan::{Kind, Planner};
use super::scratch::Scratch;
use super::sources::{self, Source};
use super::{Build, Config, library, modules};
use crate::model::{Code, Finding, Targets};
use crate::observe::{Env, Setting};
use crate::read::record;
use crate::report::{Directive, Log};

/// Names that NVIDIA's libraries have, which a library in `OUT_DIR` would take from them.
const RESERVED: [&str; 14] = [
    "cuda",
    "cudart",
    "cudadevrt",
    "culibos",
    "cublas",
    "cublaslt",
    "curand",
    "cufft",
    "cusparse",
    "cusolver",
    "cudnn",
    "nccl",
    "nvrtc",
    "nvjitlink",
];

/// What a call made.
#[derive(Default)]
pub struct Product {
    pub files: Vec<PathBuf>,
    pub directives: Vec<Directive>,
    pub library: Option<record::Library>,
}

/// All that making a library or modules needs.
pub struct Job<'a> {
    pub env: &'a Env,
    pub config: &'a Config,
    pub package: &'a Package,
    pub name: &'a str,
    pub work: &'a Path,
    pub sources: &'a [Source],
    pub planner: &'a Planner<'a>,
    pub compiler: Compiler<'a>,
}

impl Job<'_> {
    pub fn targets_of(&self, source: &Source, findings: &mut Findings) -> Result<Targets, Stop> {
        let Config {
            toolkit,
            settings,
            machine,
            targets,
            ..
        } = self.config;
        if source.limit.is_none() {
            return Ok(targets.clone());
        }
        let targets =
            choose::targets_for(toolkit, settings, machine, source.limit.as_ref(), findings);
        if targets.is_empty() {
            findings.gate()?;
            return Err(choose::nothing_to_build().into());
        }
        Ok(targets)
    }
}

/// The product, and the choices behind it unless it is a placeholder.
pub fn make(
    build: &Build,
    env: &Env,
    kind: Kind,
    name: &str,
    log: &Log,
    findings: &mut Findings,
) -> Result<(Product, Option<Config>), Stop> {
    let package = Package::of(env)?;
    let name = findings.keep(check_name(kind, name)).unwrap_or_default();
    let sources = sources::list(build, env, &package, kind, findings)?;
    let placeholder = || {
        #[cfg(feature = "bindgen")]
        super::bindings::write(build, env, &package, name, None)?;
        let files = if kind == Kind::Object {
            Vec::new()
        } else {
            modules::placeholders(&package, name, kind, &sources)?
        };
        Ok((
            Product {
                files,
                ..Product::default()
            },
            None,
        ))
    };
    // Both variables are watched, so a later real build runs the script again.
    if env.raw("DOCS_RS").is_some() {
        return placeholder();
    }
    let purpose = if kind == Kind::Object {
        Purpose::Objects
    } else {
        Purpose::Modules
    };
    let config = match choose::choose(build, env, purpose, &mut Seen::default(), findings) {
        Err(stop) if stop.is(Code::ToolkitNotFound) && env.raw("RA_RUSTC_WRAPPER").is_some() => {
            findings.add([Finding::warning(
                Code::ToolkitNotFound,
                "found no nvcc, so the editor's build has no kernels",
            )]);
            return placeholder();
        }
        config => config?,
    };
    findings.keep(package.check_folders());
    #[cfg(feature = "bindgen")]
    findings.keep(super::bindings::write(
        build,
        env,
        &package,
        name,
        Some(&config),
    ));
    let cache = Cache::open(env, &package)?;
    findings.gate()?;

    let work = Scratch::new(package.work_folder(name))?;
    let planner = Planner::new(build, env, &config, &package, name, &work, findings)?;
    if !planner.left_out().is_empty() {
        log.say(format_args!(
            "not passed on from `CXXFLAGS`: {}",
            planner.left_out().join(" ")
        ));
    }
    let nvcc = Nvcc::new(env, &config.toolkit, planner.env(), &work)?;
    let compiler = Compiler {
        env,
        package: &package,
        cache,
        nvcc,
        log,
    };
    let job = Job {
        env,
        config: &config,
        package: &package,
        name,
        work: &work,
        sources: &sources,
        planner: &planner,
        compiler,
    };
    let product = match kind {
        Kind::Object => library::make(&job, findings)?,
        _ => modules::make(&job, kind, findings)?,
    };
    drop(job);
    Ok((product, Some(config)))
}

/// The name as the linker takes it: like `cc`, this reads `libkernels.a` as `kernels`.
fn check_name(kind: Kind, typed: &str) -> Result<&str, Finding> {
    let call = if kind == Kind::Object {
        ".compile()".to_owned()
    } else {
        format!(".compile_{}()", kind.extension())
    };
    let refuse = |reason| {
        Setting::new(&call, typed)
            .refuse(Code::InvalidSetting, reason)
            .help("choose a name such as `kernels`")
    };
    let name = typed
        .strip_prefix("lib")
        .and_then(|it| it.strip_suffix(".a"))
        .unwrap_or(typed);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        || !name.chars().all(is_plain)
    {
        return Err(refuse(
            "a name is ASCII letters, digits, `_`, `-` and `.`, and starts with a letter, a digit or `_`",
        ));
    }
    if kind == Kind::Object
        && RESERVED.contains(&name.to_ascii_lowercase().trim_end_matches("_static"))
    {
        return Err(refuse(
            "a library of that name would shadow NVIDIA's own on the link line",
        ));
    }
    Ok(name)
}
