//! PTX, cubins and fatbins, which a program hands to the driver itself, and the Rust that embeds them.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::choose::judge_gpus;
use super::outcome::{Findings, Stop};
use super::package::Package;
use super::plan::Kind;
use super::product::{Job, Product};
use super::sources::Source;
use crate::model::small::SmallMap;
use crate::model::{Code, Finding, Targets};

pub fn make(job: &Job, kind: Kind, findings: &mut Findings) -> Result<Product, Stop> {
    let constants = constants(job.sources)?;
    let mut units = Vec::new();
    for source in job.sources {
        let targets = job.targets_of(source, findings)?;
        let targets = narrow(kind, targets, findings)?;
        if source.limit.is_none() {
            judge_gpus(job.config, &targets, findings);
        } else if let Some(driver) = &job.config.driver {
            findings.add(driver.reads_ptx(
                job.config.release(),
                &targets,
                &job.config.machine.gpus,
            ));
        }
        let driver = job
            .config
            .driver
            .as_ref()
            .filter(|_| !targets.sass.is_empty());
        findings.add(driver.and_then(|it| it.runs(job.config.release())));
        units.extend(findings.keep(job.planner.unit(source, kind, &targets)));
    }
    findings.gate()?;
    let outputs = job.compiler.make(&units, findings)?;
    let files = write(
        job.package,
        job.name,
        kind,
        job.sources,
        &constants,
        &outputs,
    )?;
    Ok(Product {
        files,
        directives: Vec::new(),
        library: None,
    })
}

/// Empty modules, so that the crate compiles where there is no toolkit and nothing will run.
pub fn placeholders(
    package: &Package,
    name: &str,
    kind: Kind,
    sources: &[Source],
) -> Result<Vec<PathBuf>, Finding> {
    Ok(write(
        package,
        name,
        kind,
        sources,
        &constants(sources)?,
        &vec![Vec::new(); sources.len()],
    )?)
}

/// The targets that a file of this kind can hold.
fn narrow(kind: Kind, targets: Targets, findings: &mut Findings) -> Result<Targets, Finding> {
    let archs: Vec<_> = targets.archs().collect();
    match (kind, &archs[..]) {
        (Kind::Ptx, &[lowest, ref others @ ..]) => {
            findings.add((!others.is_empty()).then(|| {
                Finding::warning(Code::Choice, format!("PTX has one target, so of {targets} it is built for the lowest, {lowest}"))
                    .help("name one target in `CUDALOCK_ARCHS`, or use `compile_fatbin`, which holds them all")
            }));
            Ok(Targets {
                ptx: [lowest].into_iter().collect(),
                ..Targets::default()
            })
        }
        (Kind::Cubin, &[only]) => Ok(Targets {
            sass: [only].into_iter().collect(),
            ..Targets::default()
        }),
        (Kind::Cubin, _) => Err(Finding::error(
            Code::UnsupportedArch,
            format!("a cubin holds exactly one target, but the targets are {targets}"),
        )
        .help(
            "name one target in `CUDALOCK_ARCHS`, or use `compile_fatbin`, which holds them all",
        )),
        _ => Ok(targets),
    }
}

fn stem(source: &Source) -> String {
    source
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The name of each source's constant: `ROI_ALIGN` for `roi_align.cu`.
fn constants(sources: &[Source]) -> Result<Vec<String>, Finding> {
    let mut taken: SmallMap<String, &Path> = SmallMap::default();
    let mut names = Vec::new();
    for source in sources {
        let letter = |c: char| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_uppercase()
            } else {
                '_'
            }
        };
        let mut name: String = stem(source).chars().map(letter).collect();
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert(0, '_');
        }
        if let Some(other) = taken.insert(name.clone(), &source.path) {
            let message = format!(
                "{} and {} would both be the constant `{name}`",
                other.display(),
                source.path.display()
            );
            return Err(Finding::error(Code::InvalidSetting, message)
                .help("rename one, or compile them under two names"));
        }
        names.push(name);
    }
    Ok(names)
}

fn write(
    package: &Package,
    name: &str,
    kind: Kind,
    sources: &[Source],
    constants: &[String],
    outputs: &[Vec<u8>],
) -> Result<Vec<PathBuf>> {
    let folder = package.out_dir.join(name);
    let save = |path: &Path, bytes: &[u8]| {
        let written = fs::create_dir_all(&folder).and_then(|()| fs::write(path, bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    // A module whose source is gone must not be found by a stale `include_str!`.
    for old in crate::observe::files::glob(&folder, &format!("*.{}", kind.extension())) {
        let _ = fs::remove_file(old);
    }
    let (mut rust, mut files) = (String::new(), Vec::new());
    for ((source, constant), bytes) in sources.iter().zip(constants).zip(outputs) {
        let file = format!("{}.{}", stem(source), kind.extension());
        let path = format!(
            "concat!(env!(\"OUT_DIR\"), {:?})",
            format!("/{name}/{file}")
        );
        let doc = format!(
            "The {} of `{}`.",
            kind.extension(),
            package.portable(&source.path)
        );
        writeln!(rust, "#[doc = {doc:?}]\n#[allow(dead_code)]")?;
        if kind == Kind::Ptx {
            writeln!(rust, "pub const {constant}: &str = include_str!({path});")?;
        } else {
            // The driver reads these as structures.
            writeln!(
                rust,
                "pub const {constant}: &[u8] = {{\n    #[repr(C, align(16))]\n    struct Aligned<T: ?Sized>(T);\n    \
                 const BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!({path}));\n    &BYTES.0\n}};"
            )?;
        }
        files.push(folder.join(file));
        save(&files[files.len() - 1], bytes)?;
    }
    save(&package.out_dir.join(format!("{name}.rs")), rust.as_bytes())?;
    Ok(files)
}
