//! Finding the runtime and CUDA's other libraries. For each there is the file that the linker is
//! given and the file that the loader would load, and the two can differ.

use super::choice::{LibraryRequest, PlannedRuntime, link_order};
use super::library_search::{self, LibrarySearch};
use super::{driver_stub, library, rules};
use crate::fleet::substitute::{self, substitute_in_fleet};
use crate::install::on_demand;
use crate::loader::{self, dll};
use crate::model::libraries::{DRIVER, RUNTIME, base_name, is_dropped_nvtx, package_to_link};
use crate::model::{
    Code, Finding, Findings, Fleet, HostCompiler, Library, LibraryOrigin, LinkedLibrary, NoLibrary,
    Toolkit,
};
use crate::options::{Context, Purpose, Settings};
use crate::rules::Subject;
use crate::rules::flags::library_in_flags_not_found;
use crate::system::files;

/// Finds the requested libraries and then the runtime, and checks each against the toolkit.
pub fn find(
    context: &Context,
    settings: &Settings,
    runtime: PlannedRuntime,
    toolkit: &Toolkit,
    host_compiler: Option<&HostCompiler>,
    findings: &mut Findings,
) -> Vec<LinkedLibrary> {
    let Context { env, platform, .. } = *context;
    let beside_runtime = runtime
        .fixed()
        .map(|file| library_search::folders_beside(&file.path));
    let beside_runtime = &beside_runtime.unwrap_or_default();
    let search = LibrarySearch {
        env,
        platform,
        toolkit,
        beside_runtime,
    };
    let may_fetch = context.purpose != Purpose::Diagnosis;
    let find = |name: &str, shared, findings: &mut Findings| {
        let mut found = search.find(name, shared);
        let is_lacking = match &found {
            Ok(file) => rules::is_of_other_major(toolkit, file),
            Err(reason) => matches!(reason, NoLibrary::NotFound { .. }),
        };
        // An installer fetches for the machine that it runs on.
        let package = if platform.is_cross() || is_dropped_nvtx(name, toolkit.release) {
            None
        } else {
            package_to_link(name)
        };
        if is_lacking
            && may_fetch
            && let Some(package) = package
            && on_demand::fetch(env, toolkit.release, package, findings)?
        {
            found = search.find(name, shared);
        }
        found.or_else(|reason| {
            if name == DRIVER
                && matches!(reason, NoLibrary::NotFound { .. })
                && let Some(compiler) = host_compiler
                && let Some(stub) = generated_stub(context, settings, toolkit, compiler)
            {
                return Ok(stub);
            }
            Err(rules::library_not_found_or_fetched(
                toolkit, name, shared, reason, package,
            ))
        })
    };

    // `.library()` decides how a library is linked, even if a flag names it too.
    let mut names = context.options.libraries.clone();
    let mut in_flags = Vec::new();
    for (name, setting) in &settings.libraries_in_flags {
        if !names
            .iter()
            .any(|named| base_name(named) == base_name(name))
        {
            names.push(name.clone());
            in_flags.push((name, setting));
        }
    }
    let mut for_linker = Vec::new();
    for request in link_order(&names) {
        let flag = in_flags.iter().find(|(name, _)| *name == request.name);
        let found = flag
            .and_then(|_| in_library_folders(context, settings, request))
            .map_or_else(|| find(request.name, request.shared, findings), Ok);
        match (found, flag) {
            (Ok(library), _) => for_linker.push(library),
            (Err(error), Some((_, setting))) => {
                findings.add([library_in_flags_not_found(error, setting)])
            }
            (Err(error), None) if request.is_required => findings.push_unsuppressible(error),
            (Err(_), None) => {}
        }
    }
    let (runtime_to_link, host_runtime) = match runtime {
        PlannedRuntime::None => (None, None),
        PlannedRuntime::FromToolkit { shared } => {
            let runtime = find(RUNTIME, shared, findings);
            (findings.ok_or_record(runtime), None)
        }
        PlannedRuntime::Fixed { linker, of_host } => (Some(*linker), of_host),
    };
    for_linker.extend(runtime_to_link);

    let mut libraries = Vec::new();
    for linker in for_linker {
        findings.add(rules::for_another_machine(&linker, platform));
        findings.add(rules::shared_in_static_program(&linker, platform));
        let loaded = match &host_runtime {
            Some(runtime) if linker.name == RUNTIME && linker.shared => Some((**runtime).clone()),
            // The host loads the libraries beside its runtime itself, so the loader's search does
            // not matter for them.
            Some(_)
                if beside_runtime
                    .iter()
                    .any(|folder| linker.path.starts_with(folder)) =>
            {
                None
            }
            _ => library_for_loader(context, settings, &linker, findings),
        };
        // The loader's file is recorded only if it differs from the linker's.
        let real_path = |file: &Library| file.loadable.as_deref().map(files::real);
        let loader = loaded.filter(|file| real_path(file) != real_path(&linker));
        let linked = LinkedLibrary { linker, loader };
        findings.add(rules::releases(toolkit, &linked));
        libraries.push(linked);
    }
    libraries
}

/// The library in the first folder of `-L` that has it.
fn in_library_folders(
    context: &Context,
    settings: &Settings,
    LibraryRequest { name, shared, .. }: LibraryRequest,
) -> Option<Library> {
    let Context { env, platform, .. } = *context;
    settings
        .library_folders
        .iter()
        .find_map(|(folder, setting)| {
            let path =
                library_search::find_in(&env.cwd().join(folder), name, shared, platform, None)?;
            library::open(env, name, &path, LibraryOrigin::Setting(setting.clone())).ok()
        })
}

/// A stub to link the driver against, for a machine with no driver and a toolkit with no stub.
fn generated_stub(
    context: &Context,
    settings: &Settings,
    toolkit: &Toolkit,
    compiler: &HostCompiler,
) -> Option<Library> {
    if context.platform.is_windows() {
        return None;
    }
    let out_dir = context.out_dir?;
    let path = driver_stub::make(context.env, toolkit, compiler, out_dir, settings.timeout)?;
    library::open(context.env, DRIVER, &path, LibraryOrigin::GeneratedStub).ok()
}

/// The file that the loader would take for `linked` when the program is started by hand.
fn library_for_loader(
    context: &Context,
    settings: &Settings,
    linked: &Library,
    findings: &mut Findings,
) -> Option<Library> {
    let Context {
        env,
        platform,
        build_folder,
        ..
    } = *context;
    let is_driver = linked.name == DRIVER;
    let runs_elsewhere = platform.is_cross() || (is_driver && settings.is_portable());
    if runs_elsewhere {
        return None;
    }
    let soname = linked.soname.as_deref()?;
    let found = if platform.is_windows() {
        dll::search(env, soname, build_folder)
    } else {
        loader::for_new_program(env, soname, platform.cpu()?, build_folder).map(|hit| {
            // A substitute for the driver is reported elsewhere, whether or not the driver is
            // linked.
            if !is_driver && let Some(stub) = substitute::identify(soname, &hit) {
                findings.add(substitute_in_fleet(
                    Subject::Build,
                    &stub,
                    &Fleet::default(),
                ));
            }
            (hit.place.path, LibraryOrigin::Loader(hit.place.step))
        })
    };
    let Some((path, origin)) = found else {
        if !is_driver {
            findings.add([rules::not_on_loader_path(linked, soname)]);
        }
        return None;
    };
    let opened = library::open(env, &linked.name, &path, origin.clone()).inspect_err(|reason| {
        let message = format!(
            "the loader would take {} for {soname}, which {reason:#}",
            path.display()
        );
        findings
            .add([Finding::error(Code::LibraryNotFound, message).note(format!("it is {origin}"))]);
    });
    opened.ok()
}
