//! The end of a build call: telling Cargo and dependent crates what was built, or returning the error.

use cudalock_core::model::{self, Findings, RuntimeChoice, Stop};
use cudalock_core::rules::reruns;
use cudalock_core::runtime::releases::{RuntimeUse, Sharing, multiple_runtimes};
use cudalock_core::runtime::rules;
use cudalock_core::system::Env;

use crate::artifacts::Artifacts;
use crate::cargo::output::{self, Directive};
use crate::cargo::{Script, dependencies};
use crate::config::Config;
use crate::error::Error;
use crate::finding::Finding;
use crate::product::Product;

/// Returns the value with its warnings and notes, or an [`Error`] if any finding is an error.
pub fn conclude<T>(
    script: &Script,
    result: Result<T, Stop>,
    findings: Findings,
) -> Result<(T, Vec<model::Finding>), Error> {
    let fail = |findings: Vec<model::Finding>| {
        script.env.count_all();
        output::record_failure(script, &findings);
        Error::new(findings)
    };
    // A note that becomes a warning is subject to the policy again.
    let mut revised = Findings::default();
    revised.policy = findings.policy.clone();
    let (value, findings) = findings.conclude(result).map_err(fail)?;
    for finding in findings {
        script.env.count(reruns::variables_behind(finding.kind()));
        match rules::not_found_by_cargo_run(&finding) {
            Some(warning) if script.has_separate_build_dir() && !script.embeds_run_path() => {
                revised.add([warning])
            }
            _ => revised.push_unsuppressible(finding),
        }
    }
    revised.conclude(Ok(value)).map_err(fail)
}

/// Prints the link lines and the warnings of a product. If there is any error, it prints nothing.
pub fn announce(
    script: &Script,
    result: Result<Product, Stop>,
    mut findings: Findings,
) -> Result<Artifacts, Error> {
    let selection = result
        .as_ref()
        .ok()
        .and_then(|product| product.selection.as_ref());
    let runtime = selection.and_then(|selection| selection.runtime()?.runtime_choice());
    if let Some(own_runtime) = runtime {
        findings.add(multiple_runtimes(
            Sharing::Build,
            &runtime_uses(&script.env, own_runtime),
        ));
    }
    if result.is_ok() {
        findings.add(output::plan_reruns(script));
    }
    let (product, findings) = conclude(script, result, findings)?;

    let mut directives = product.directives;
    if let Some(selection) = &product.selection {
        directives.push(Directive::Metadata(
            "cuda_release",
            selection.toolkit.release.to_string(),
        ));
        directives.push(Directive::Metadata(
            "cuda_archs",
            selection.targets.to_string(),
        ));
        directives.extend(
            runtime.map(|runtime| Directive::Metadata("cuda_runtime", runtime.to_string())),
        );
        output::record(script, product.library, &product.modules);
    }
    output::findings(script, &findings);
    output::directives(directives);
    Ok(Artifacts {
        config: product.selection.map(Config::new),
        files: product.files,
        findings: findings.into_iter().map(Finding::new).collect(),
    })
}

/// The uses of a runtime that this script can see: by this library, by the package's direct
/// dependencies, and by libraries that the script built earlier.
fn runtime_uses(env: &Env, own_runtime: RuntimeChoice) -> Vec<RuntimeUse> {
    let used_by = |user: String, runtime| RuntimeUse {
        runtime,
        user,
        place: String::new(),
    };
    let of_dependencies = dependencies::runtimes(env)
        .into_iter()
        .map(|(links, runtime)| used_by(format!("the dependency that links `{links}`"), runtime));
    let earlier = output::runtimes()
        .into_iter()
        .map(|runtime| used_by("another library of this build script".to_owned(), runtime));
    std::iter::once(used_by("this library".to_owned(), own_runtime))
        .chain(of_dependencies)
        .chain(earlier)
        .collect()
}
