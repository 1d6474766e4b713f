//! The arguments of `install`, and its output, which ends with the path of the nvcc.

use std::path::PathBuf;

use cudalock_core::install::{Progress, fetch, libraries};
use cudalock_core::model::{Finding, Findings, Release, Stop};
use cudalock_core::system::Env;
use serde_json::json;

use super::{proof, request};
use crate::output::{Format, Output, Report, Status, json};

#[derive(clap::Args)]
pub struct InstallArguments {
    /// Such as 12.9 or 13; by default, the best for this machine's driver and GPUs
    release: Option<String>,

    /// Take the release from the runtime of a program, a library or a Python interpreter
    #[arg(long = "match", value_name = "PATH", conflicts_with = "release")]
    matching: Option<String>,

    /// Also fetch these libraries, such as cublas,curand; a toolkit that is already here is then kept
    #[arg(long = "with", value_name = "LIB,...")]
    libraries: Vec<String>,
}

/// What is to be fetched.
struct Plan {
    release: Release,
    /// An nvcc of that release which makes fetching one needless.
    installed_nvcc: Option<PathBuf>,
    libraries: Vec<&'static str>,
}

fn plan(env: &Env, arguments: &InstallArguments) -> Result<Plan, Finding> {
    let libraries = libraries::parse_names(&arguments.libraries.join(","))?;
    // Someone who asks for libraries wants them for the toolkit that their builds use.
    let installed = if arguments.libraries.is_empty() {
        Vec::new()
    } else {
        request::usable_toolkits(env)
    };
    let release = match &arguments.matching {
        Some(path) => request::release_matching(env, path)?,
        None => {
            let typed = arguments.release.as_deref().unwrap_or("auto");
            request::release_named(env, typed, installed.iter().map(|(release, _)| *release))?
        }
    };
    let mut installed = installed.into_iter();
    Ok(Plan {
        release,
        installed_nvcc: installed.find_map(|(has, nvcc)| (has == release).then_some(nvcc)),
        libraries,
    })
}

/// Returns the nvcc and the libraries' folders.
fn carry_out(
    env: &Env,
    plan: Plan,
    findings: &mut Findings,
) -> Result<(PathBuf, Vec<PathBuf>), Stop> {
    let nvcc = match plan.installed_nvcc {
        Some(nvcc) => nvcc,
        None => fetch(env, plan.release, Progress::Shown)?,
    };
    let folders = libraries::ensure(env, plan.release, &plan.libraries, Progress::Shown)?;
    proof::test_toolkit(env, &nvcc, findings)?;
    Ok((nvcc, folders))
}

pub fn run(arguments: &InstallArguments, output: &Output) -> Status {
    let env = Env::capture();
    let plan = match plan(&env, arguments) {
        Ok(plan) => plan,
        Err(reason) => return output.could_not_check(&[reason]),
    };
    let release = plan.release;
    let mut findings = Findings::default();
    let result = carry_out(&env, plan, &mut findings);
    let (nvcc, folders, findings) = match findings.conclude(result) {
        Ok(((nvcc, folders), findings)) => (Some(nvcc), folders, findings),
        Err(findings) => (None, Vec::new(), findings),
    };
    let status = Status::of(&findings);
    if output.format != Format::Human {
        let fields = json!({
            "release": release.to_string(),
            "nvcc": nvcc.as_deref().map(json::path),
            "libraries": Vec::from_iter(folders.iter().map(|folder| json::path(folder))),
        });
        return output.report(Report {
            status,
            findings: &findings,
            text: String::new(),
            verdict: String::new(),
            fields,
        });
    }
    // Standard output is the path alone, for `CUDALOCK_NVCC="$(cargo cudalock install)"`.
    output.print_errors(&findings);
    for folder in folders {
        Progress::Shown.say(&format!("ready: {}", folder.display()));
    }
    if let Some(nvcc) = nvcc {
        Progress::Shown.say(&format!(
            "CUDA {release} works. Builds find it when no other toolkit fits; to insist on it, set `CUDALOCK_NVCC` to:"
        ));
        output.print(&format!("{}\n", nvcc.display()));
    }
    status
}
