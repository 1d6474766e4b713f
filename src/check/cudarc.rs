//! Finding the builds of cudarc among Cargo's messages.

use std::path::Path;

use cargo_metadata::Artifact;
use cudalock_core::model::text;

use super::cargo::BuildReport;
use crate::gate::cudarc::{CRATE, Cudarc};

/// The artifact of each build of cudarc's library.
pub fn builds(report: &BuildReport) -> Vec<&Artifact> {
    let is_cudarc =
        |artifact: &&Artifact| artifact.target.name == CRATE && artifact.executable.is_none();
    report.artifacts.iter().filter(is_cudarc).collect()
}

/// Describes one of the [`builds`] as a part of `product`.
pub fn describe(build: &Artifact, report: &BuildReport, product: &Path) -> Cudarc {
    let runs = report
        .script_runs
        .iter()
        .filter(|run| run.package_id == build.package_id);
    // Its script turns on the release that it has detected, by printing `feature="cuda-12040"`.
    let printed = runs
        .flat_map(|run| &run.cfgs)
        .filter_map(|cfg| cfg.strip_prefix("feature="));
    let mut features = build.features.clone();
    features.extend(printed.map(|name| name.trim_matches('"').to_owned()));
    // A package's id ends in `#cudarc@0.19.1`, or in `#0.19.1`.
    let version = build.package_id.repr.rsplit(['#', '@']).next();
    let mut numbers = version.unwrap_or_default().split('.').map(text::number);
    Cudarc {
        product: product.to_owned(),
        version: numbers.next().flatten().zip(numbers.next().flatten()),
        features,
    }
}
