//! Recording how each source is compiled, so that an editor can be told.

use std::fs;
use std::sync::Mutex;

use cudalock_core::compile::Job;
use cudalock_core::formats::commands::{FILE, FORMAT};
use cudalock_core::formats::fields::Writer;
use cudalock_core::formats::flags::force_cuda;
use cudalock_core::model::libraries::RUNTIME;
use cudalock_core::model::{CompilerFamily, Findings};
use cudalock_core::options::is_cu;
use cudalock_core::runtime::library;
use cudalock_core::system::lock;

/// The fields of every library that this script has begun to compile.
static RECORDED: Mutex<Vec<(&str, String)>> = Mutex::new(Vec::new());

/// This comes before the compile, since an editor is needed most when that fails. Errors are
/// ignored, as the build does not depend on the file.
pub fn record(job: &Job) {
    let mut recorded = lock(&RECORDED);
    describe(job, &mut |key, value| recorded.push((key, value)));
    let mut text = Writer::new(FORMAT);
    for (key, value) in recorded.iter() {
        text.put(key, value);
    }
    let path = job.package.out_dir.join(FILE);
    let _ = path.parent().map(fs::create_dir_all);
    let _ = fs::write(path, text.finish());
}

fn describe(job: &Job, put: &mut dyn FnMut(&'static str, String)) {
    let (selection, settings) = (job.selection, &job.selection.settings);
    put("directory", job.package.folder.display().to_string());
    put("platform", selection.platform.target.clone());
    put("nvcc", selection.toolkit.release.to_string());

    let mut system = selection.toolkit.own_includes.clone();
    system.extend_from_slice(&selection.toolkit.include_dirs);
    for linked in &selection.libraries {
        if linked.linker.name != RUNTIME {
            system.extend(library::header_folder(&linked.linker));
        }
    }
    for folder in &system {
        put("system", folder.display().to_string());
    }
    if selection.host_compiler.family == CompilerFamily::Gcc {
        for folder in &selection.host_compiler.include_dirs {
            put("standard", folder.display().to_string());
        }
    }

    if let Some(std) = &job.options.std {
        put("plain", format!("-std={std}"));
    }
    for folder in &settings.includes {
        put("plain", format!("-I{}", folder.display()));
    }
    for list in [&job.host_compiler_flags.args, &job.options.defines] {
        for argument in list {
            put("plain", argument.clone());
        }
    }
    if settings.flags.rdc {
        put("flag", "-rdc=true".to_owned());
    }
    for flag in &settings.flags.rest {
        put("flag", flag.clone());
    }

    for source in job.sources {
        put("source", source.path.display().to_string());
        for folder in &source.flags.includes {
            put("plain", format!("-I{folder}"));
        }
        for flag in &source.flags.rest {
            put("flag", flag.clone());
        }
        let own_targets = source.supported.as_ref().and_then(|supported| {
            selection
                .targets_within(supported, &mut Findings::default())
                .ok()
        });
        let is_cuda = is_cu(&source.path)
            || force_cuda(&settings.flags.rest)
            || force_cuda(&source.flags.rest);
        let newest = own_targets
            .as_ref()
            .unwrap_or(&selection.targets)
            .virtuals()
            .pop_last();
        if let (true, Some(arch)) = (is_cuda, newest) {
            put("arch", arch.sm());
        }
    }
}
