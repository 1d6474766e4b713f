//! A static library: its objects, their device link, their verification, the archive and its link lines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::archive;
use super::choose::{self, Linked};
use super::outcome::{Findings, Stop};
use super::package::Package;
use super::plan::Kind;
use super::product::{Job, Product};
use super::verify::{Object, verify};
use super::{Config, link};
use crate::model::{Targets, text};
use crate::observe::Env;
use crate::read::entry::digest;
use crate::read::record;
use crate::read::symbols::Symbols;
use crate::report::Directive;

pub fn make(job: &Job, findings: &mut Findings) -> Result<Product, Stop> {
    let config = job.config;
    let mut units = Vec::new();
    let mut all_targets = Targets::default();
    for source in job.sources {
        let targets = job.targets_of(source, findings)?;
        units.extend(findings.keep(job.planner.unit(source, Kind::Object, &targets)));
        all_targets.extend(&targets);
    }
    let mut libraries = config.libraries.clone();
    let device_runtime = config
        .settings
        .flags
        .rdc
        .then(|| choose::device_runtime(job.env, config))
        .transpose()?;
    findings.gate()?;

    let mut outputs = job.compiler.make(&units, findings)?;
    let write = |name: &str, bytes: &[u8]| {
        let path = job.work.join(name);
        fs::write(&path, bytes)
            .with_context(|| format!("cannot write {}", path.display()))
            .map(|()| path)
    };
    let mut paths = Vec::new();
    for (unit, bytes) in units.iter().zip(&outputs) {
        paths.push(write(&unit.output, bytes)?);
    }
    if let Some(device_runtime) = device_runtime {
        let digests = text::join(outputs.iter().map(|it| digest(it)), " ");
        let objects: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
        let unit = job.planner.device_link(
            &objects,
            &digests,
            &all_targets,
            &device_runtime.linker.path,
        )?;
        outputs.extend(job.compiler.make(std::slice::from_ref(&unit), findings)?);
        paths.push(write(&unit.output, &outputs[units.len()])?);
        units.push(unit);
        libraries.insert(0, device_runtime);
    }

    let mut objects = Vec::new();
    for (unit, bytes) in units.iter().zip(&outputs) {
        let symbols = Symbols::read(bytes)
            .with_context(|| format!("cannot read the object of {}", unit.label.display()))?;
        objects.push(Object {
            source: unit.label.clone(),
            symbols,
        });
    }
    findings.add(verify(config, &libraries, &objects));
    findings.gate()?;

    let archive = archive::make(job, &paths, &outputs)?;
    let mut product = linked(
        job.env,
        config,
        job.package,
        job.name,
        &libraries,
        vec![archive],
    )?;
    let own = [
        Directive::LinkSearch(job.package.out_dir.clone()),
        Directive::LinkLib(format!("static={}", job.name)),
    ];
    product.directives.splice(0..0, own);
    Ok(product)
}

/// Verified `files`, with the link lines of the libraries that they need.
pub fn linked(
    env: &Env,
    config: &Config,
    package: &Package,
    name: &str,
    libraries: &[Linked],
    files: Vec<PathBuf>,
) -> Result<Product, Stop> {
    let library = files.first().map(|archive| record::Library {
        archive: archive.clone(),
        nvcc: config.release(),
        runtime: config.runtime().and_then(recorded),
    });
    Ok(Product {
        directives: link::pin(env, config, package, name, libraries)?,
        files,
        library,
    })
}

fn recorded(Linked { linker, .. }: &Linked) -> Option<record::Linked> {
    Some(record::Linked {
        path: linker.path.clone(),
        release: linker.release?,
        shared: linker.shared,
    })
}
