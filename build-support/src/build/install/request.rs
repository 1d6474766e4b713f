//! The `install` command: which release was meant, and proof that the fetched toolkit works.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{Progress, fetch};
use crate::build::outcome::{Findings, Stop};
use crate::build::plan::Kind;
use crate::build::settings::Permission;
use crate::build::{Build, Error, product};
use crate::judge::needs::Needs;
use crate::model::{Code, Driver, Finding, Release};
use crate::observe::{Env, Platform, Setting, fetched, gpu, host};
use crate::report::Log;

const PROOF: &str = "__global__ void fill(int *out) { out[threadIdx.x] = 1; }\n\
                     extern \"C\" void launch(int *out) { fill<<<1, 32>>>(out); }\n";

/// The release for a typed `12.9`, `12` or `auto`: the best for this machine where that leaves a choice.
pub fn release_named(env: &Env, typed: &str) -> Result<Release, Finding> {
    let setting = Setting::new("RELEASE", typed);
    let permission = setting.parse(Permission::parse)?;
    if let Some(release) = permission.exact() {
        return Ok(release);
    }
    let machine = gpu::detect(env, env.timeout()?);
    let named_driver = env
        .setting("CUDALOCK_DRIVER")
        .map(|it| it.parse(Driver::parse))
        .transpose()?;
    let needs = Needs {
        driver: named_driver.or(machine.driver),
        archs: machine
            .gpus
            .iter()
            .map(|gpu| gpu.capability.into())
            .collect(),
        glibc: Platform::of(env).glibc(),
        ..Needs::default()
    };
    let first_of_major = permission.major.map(|major| Release::new(major, 0));
    needs
        .best_to_fetch(permission.major)
        .or(first_of_major)
        .ok_or_else(|| setting.refuse(Code::InvalidSetting, "no release fits"))
}

/// The release of the runtime that a host loads, or that a file is or contains.
pub fn release_matching(env: &Env, typed: &str) -> Result<Release, Finding> {
    let runtime = host::runtime(env, &host::locate(env, typed))?;
    Progress::Command.say(&format!(
        "matching CUDA {}: {}, {}",
        runtime.release,
        runtime.path.display(),
        runtime.how
    ));
    Ok(runtime.release)
}

/// Fetches a toolkit unless it is there, and builds a kernel with it. Gives its nvcc, and any warnings.
pub fn install(env: &Env, release: Release) -> Result<(PathBuf, Vec<Finding>), Error> {
    let mut findings = Findings::default();
    let result = fetch(env, release, Progress::Command)
        .map_err(Stop::from)
        .and_then(|nvcc| {
            let scratch = fetched::home(env)?.join(format!("proof-{}", std::process::id()));
            let proof = prove(env, &nvcc, &scratch, &mut findings);
            let _ = fs::remove_dir_all(scratch);
            proof.map(|()| nvcc)
        });
    findings.conclude(result)
}

fn prove(env: &Env, nvcc: &Path, scratch: &Path, findings: &mut Findings) -> Result<(), Stop> {
    let written =
        fs::create_dir_all(scratch).and_then(|()| fs::write(scratch.join("proof.cu"), PROOF));
    written.with_context(|| format!("cannot write to {}", scratch.display()))?;
    // The toolkit is on trial, not the settings of whatever project this shell is in.
    let set = [
        ("CUDALOCK_NVCC", nvcc.as_os_str()),
        ("OUT_DIR", scratch.as_os_str()),
    ];
    let words = [
        ("CUDALOCK_ARCHS", "portable"),
        ("CUDALOCK_CUDART", "static"),
        ("CUDALOCK_CACHE", "off"),
        ("CUDALOCK_LAUNCHER", "off"),
    ];
    let unset = [
        "CUDALOCK_HOST",
        "CUDALOCK_DRIVER",
        "CUDALOCK_DENY",
        "CUDALOCK_VERBOSE",
        "NVCC_APPEND_FLAGS",
        "DOCS_RS",
        "HOST",
        "TARGET",
    ];
    let vars: Vec<(&str, &OsStr)> = (set.into_iter())
        .chain(words.map(|(name, value)| (name, value.as_ref())))
        .chain(unset.map(|name| (name, "".as_ref())))
        .collect();
    let env = env.with(&vars, scratch);
    Progress::Command
        .say("proving the toolkit: compiling a kernel, and verifying it against the runtime");
    let mut build = Build::new();
    // Every release that can be fetched has this target, and one is quicker than the whole list.
    build.file("proof.cu").supported_archs("9.0");
    findings
        .policy
        .allow(Code::Choice.name())
        .map_err(|reason| Finding::error(Code::Io, reason))?;
    product::make(&build, &env, Kind::Object, "proof", &Log::Silent, findings).map(drop)
}
