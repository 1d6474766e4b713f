//! Running `check`: the gate is given the named paths, or else the products of a workspace build,
//! or else the active Python environment.

use cudalock_core::model::Finding;
use cudalock_core::system::Env;

use crate::check::report::{abridge, report};
use crate::check::settings::{self, CheckArguments};
use crate::check::workspace;
use crate::gate::{self, CheckOutcome, Request, cannot_check};
use crate::interpreter;
use crate::output::{Format, Output, Status};
use crate::paths::typed_path;

pub fn run(arguments: &CheckArguments, output: &Output) -> Status {
    match check(arguments) {
        Ok(outcome) if arguments.verbose || output.format != Format::Human => {
            report(outcome, output)
        }
        Ok(outcome) => report(abridge(outcome), output),
        Err(reason) => output.could_not_check(&[reason]),
    }
}

fn check(arguments: &CheckArguments) -> Result<CheckOutcome, Finding> {
    let env = Env::capture();
    let mut request = settings::request_with(&env, arguments)?;
    if let Some(image) = &arguments.image {
        return crate::image::check(&env, request, image, &arguments.paths, &arguments.host);
    }
    if !arguments.paths.is_empty() {
        request.paths = arguments
            .paths
            .iter()
            .map(|typed| typed_path(&env, typed))
            .collect();
        return gate::check(&env, &request);
    }

    if arguments.cargo.manifest(&env).is_none() && !arguments.cargo.asks_for_build() {
        return check_active_environment(&env, request);
    }

    let build = workspace::build(&env, &arguments.cargo)?;
    request.paths = build.products;
    request.cargo_folders = build.link_folders;
    request.cudarcs = build.cudarcs;
    let mut outcome = match build.failure {
        None => gate::check(&env, &request)?,
        Some(_) => CheckOutcome::default(),
    };
    let findings = build
        .findings
        .into_iter()
        .filter_map(|finding| request.policy.apply(finding));
    outcome.findings.splice(0..0, findings);
    // A failed build leaves nothing to check. Unless an error among the findings already explains
    // the failure, the result is "could not check" and not a pass.
    if Status::of(&outcome.findings) == Status::Passed {
        outcome.refusals.extend(build.failure);
    }
    Ok(outcome)
}

/// Checks the Python that is named as the host, or else the one that the shell has activated.
fn check_active_environment(env: &Env, mut request: Request) -> Result<CheckOutcome, Finding> {
    let nothing_to_check = |reason: &str| {
        let start = "no PATH is named, there is no Cargo.toml here or above";
        cannot_check(env.cwd(), format_args!("{start}, and {reason}"))
    };
    request.paths = std::mem::take(&mut request.hosts);
    if request.paths.is_empty() && request.sysroot.is_none() {
        request.paths.extend(interpreter::active(env));
    }
    let Some(python) = request.paths.first() else {
        return Err(nothing_to_check("no Python environment is active"));
    };
    let outcome = gate::check(env, &request)?;
    if outcome.packages.is_empty() && outcome.refusals.is_empty() {
        let reason = format!(
            "{} has no package with CUDA or torch binaries",
            python.display()
        );
        return Err(nothing_to_check(&reason));
    }
    Ok(outcome)
}
