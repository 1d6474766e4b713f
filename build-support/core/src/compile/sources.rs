//! Expanding the build script's files, folders and patterns into a list of sources with no duplicates.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::{OutputKind, Source, late_macros};
use crate::fleet::targets::SupportedTargets;
use crate::formats::flags::Flags;
use crate::formats::quoting;
use crate::model::{Code, Finding, Findings, Origin, Package, Setting, Stop, text};
use crate::options::{
    NamedSource, Options, Role, SOURCE_EXTENSIONS, is_cu, nvcc_flags, source_extension,
};
use crate::system::{Env, Watch, files};

pub fn list(
    options: &Options,
    env: &Env,
    package: &Package,
    kind: OutputKind,
    findings: &mut Findings,
) -> Result<Vec<Source>, Stop> {
    if options.sources.is_empty() {
        let finding = Finding::error(
            Code::InvalidSetting,
            "the build script names no source files",
        );
        return Err(finding.help("add `.file(\"cuda/kernels.cu\")`, or check that what `.files()` is given is not empty").into());
    }
    let real = |path: &Path| files::real(&package.folder.join(path));
    let mut excluded = Vec::new();
    for given in &options.excluded {
        let paths = findings.ok_or_record(expand(env, package, "exclude", given));
        for path in paths.unwrap_or_default() {
            excluded.push(real(&path));
        }
    }
    // What is said of each file, and the compiles of it: the plain one, and its variants.
    let mut files: BTreeMap<PathBuf, Source> = BTreeMap::default();
    let mut sources: Vec<Source> = Vec::new();
    let mut listed = BTreeSet::new();
    for named in &options.sources {
        let (call, variant) = match &named.role {
            Role::Plain => ("file", None),
            Role::Optional(_) => ("optional_file", None),
            Role::Variant(name) => ("variant", Some(name)),
        };
        let Some(mut paths) = findings.ok_or_record(expand(env, package, call, &named.path)) else {
            continue;
        };
        let is_one_file = package.folder.join(&named.path).is_file();
        if kind != OutputKind::Object && !is_one_file {
            // A folder or pattern may also match plain C++ files, which have no device code for a module.
            paths.retain(|path| is_cu(path));
        }
        let own = own_settings(env, package, named, findings);
        for path in paths {
            let real = real(&path);
            // A file that is named twice is listed once. Its flags add up, and the last targets win.
            let file = files.entry(real.clone()).or_default();
            file.supported = own.supported.clone().or(file.supported.take());
            file.conditions.extend_from_slice(&own.conditions);
            if variant.is_none() {
                file.flags.includes.extend_from_slice(&own.flags.includes);
                file.flags.rest.extend_from_slice(&own.flags.rest);
            }
            // Excluding a file is how a folder's plain compile of it gives way to its variants.
            if excluded.contains(&real) && !(variant.is_some() && is_one_file) {
                continue;
            }
            if listed.insert((real, variant)) {
                sources.push(Source {
                    path,
                    ..own.clone()
                });
            } else if let Some(name) = variant {
                let reason = format!("{} already has a variant named `{name}`", path.display());
                let finding = variant_setting(named, name).refuse(Code::InvalidSetting, reason);
                findings
                    .push_unsuppressible(finding.help("give each variant of a file its own name"));
            }
        }
    }
    for source in &mut sources {
        let file = files[&real(&source.path)].clone();
        (source.supported, source.conditions) = (file.supported, file.conditions);
        if source.variant.is_none() {
            source.flags = file.flags;
        }
    }
    findings.stop_if_errors()?;
    if sources.is_empty() {
        let message = "the build script leaves no source to compile, or for modules no .cu file";
        return Err(Finding::error(Code::InvalidSetting, message).into());
    }
    Ok(sources)
}

/// What one call says of its sources, without a path.
fn own_settings(
    env: &Env,
    package: &Package,
    named: &NamedSource,
    findings: &mut Findings,
) -> Source {
    let mut own = Source::default();
    let (mut call_for_targets, mut call_for_flags) = ("file_for", "file_with");
    let (mut args, mut late) = (named.flags.clone(), String::new());
    match &named.role {
        Role::Plain => {}
        Role::Optional(condition) => {
            own.conditions.push(condition.clone());
            call_for_targets = "optional_file";
        }
        Role::Variant(name) => {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
            if name.is_empty() || !name.chars().all(is_plain) {
                let reason = "a variant's name is ASCII letters, digits, `_`, `-` and `.`";
                let finding = variant_setting(named, name).refuse(Code::InvalidSetting, reason);
                findings.push_unsuppressible(finding.help("choose a name such as `f16`"));
            }
            own.variant = Some(name.clone());
            call_for_flags = "variant";
            late.extend(args.iter().filter_map(|flag| late_macros::definition(flag)));
            args.retain(|flag| late_macros::definition(flag).is_none());
        }
    }
    let setting =
        |call, value| Setting::new(Origin::CallForSource(call, named.path.clone()), value);
    own.supported = named.archs.clone().and_then(|archs| {
        findings.ok_or_record(SupportedTargets::parse(&setting(call_for_targets, archs)))
    });
    let flags = per_file_flags(env, &args, setting(call_for_flags, named.flags.join(" ")));
    own.flags = findings.ok_or_record(flags).unwrap_or_default();
    if !late.is_empty() {
        let included = late_macros::include(&late, package, &mut own.flags);
        findings.ok_or_record(included.map_err(Finding::from));
    }
    own
}

fn variant_setting(named: &NamedSource, name: &str) -> Setting {
    Setting::new(Origin::CallForSource("variant", named.path.clone()), name)
}

fn per_file_flags(env: &Env, args: &[String], setting: Setting) -> Result<Flags, Finding> {
    let flags = nvcc_flags::read(env, args.to_vec(), &setting)?;
    if flags.targets.is_some() || flags.ccbin.is_some() || flags.rdc {
        let reason = "one file's targets go in `.file_for()`; a host compiler and `-rdc` are for the whole build";
        return Err(setting.refuse(Code::InvalidSetting, reason));
    }
    Ok(flags)
}

/// The sources that a file, folder or pattern names. `call` is the builder method, for messages.
fn expand(env: &Env, package: &Package, call: &str, given: &Path) -> Result<Vec<PathBuf>, Finding> {
    let refuse = |reason: String| {
        Setting::of_call(call, given.to_string_lossy())
            .refuse(Code::InvalidSetting, reason)
            .about(given)
    };
    if given.as_os_str().is_empty() {
        return Err(refuse("the path is empty".to_owned()));
    }
    let path = package.folder.join(given);
    let is_source = |path: &PathBuf| path.is_file() && source_extension(path).is_some();
    let found = if path.is_file() {
        env.watch(Watch::File(path.clone()));
        vec![path]
    } else if path.is_dir() || files::is_pattern(&given.to_string_lossy()) {
        // Split `cuda/**/*.cu` into the folder `cuda` and the pattern `**/*.cu`.
        let is_literal =
            |ancestor: &&Path| ancestor.is_dir() || !files::is_pattern(&ancestor.to_string_lossy());
        let base = path.ancestors().find(is_literal).unwrap_or(&path);
        let pattern = path.strip_prefix(base).unwrap_or(&path).to_string_lossy();
        env.watch(if base.is_dir() {
            Watch::Sources(base.to_owned())
        } else {
            Watch::Absent(base.to_owned())
        });
        let mut found = files::glob(base, if pattern.is_empty() { "**/*" } else { &pattern });
        found.retain(is_source);
        if found.is_empty() {
            return Err(refuse(format!(
                "it matches no .{} file in {}",
                SOURCE_EXTENSIONS.join(", ."),
                base.display()
            )));
        }
        found
    } else {
        let neighbours = files::list(path.parent().unwrap_or(&path));
        let hint = text::suggestion(
            files::name(&path),
            neighbours.iter().map(|neighbour| files::name(neighbour)),
        );
        env.watch(Watch::Absent(path.clone()));
        let problem = if path.exists() {
            "is not a regular file"
        } else {
            "does not exist"
        };
        return Err(refuse(format!("{} {problem}{hint}", path.display())));
    };
    // Refuse paths that cannot be passed to nvcc.
    for path in &found {
        quoting::path("the source", path)?;
        quoting::path("the source", &files::real(path))?;
    }
    Ok(found.iter().map(|path| package.relative(path)).collect())
}
