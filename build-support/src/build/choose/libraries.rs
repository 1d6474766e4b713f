//! Choosing the runtime and CUDA's other libraries: the file for the linker, and the one that the
//! loader would take, which can differ.

use std::path::{Path, PathBuf};

use super::{Context, Purpose, driver_stub};
use crate::build::Config;
use crate::build::outcome::{Findings, Stop};
use crate::judge::libraries::{self as judge, Sides};
use crate::judge::objects::wrong_machine;
use crate::model::{Code, Finding, Release, text};
use crate::observe::library::{self, DRIVER, Library, RUNTIME};
use crate::observe::toolkit::Toolkit;
use crate::observe::{Env, Platform, Setting, dll, files, host, loader, platform};
use crate::read::elf::Machine;

/// One library of the final binary.
#[derive(Clone, Debug)]
pub struct Linked {
    pub linker: Library,
    /// The file that the loader would take outside Cargo, where that is another one.
    pub loader: Option<Library>,
    /// The setting that tied the build to this file.
    pub fixed_by: Option<Setting>,
}

impl From<Library> for Linked {
    fn from(linker: Library) -> Self {
        Self {
            linker,
            loader: None,
            fixed_by: None,
        }
    }
}

/// Static libraries, each with the static libraries that cannot be linked without it.
const COMPANIONS: [(&str, &[&str]); 5] = [
    ("cublasLt_static", &["cublas"]),
    ("nvJitLink_static", &["cusparse"]),
    ("nvrtc-builtins_static", &["nvrtc"]),
    ("nvptxcompiler_static", &["nvrtc", "nvJitLink"]),
    (
        "culibos",
        &[
            "cublas", "cublasLt", "curand", "cufft", "cusparse", "cusolver", "nvjpeg",
        ],
    ),
];

/// The runtime, as far as it is settled before there is a toolkit.
pub(super) enum Wanted {
    None,
    Toolkits {
        shared: bool,
    },
    /// With the host's runtime, if there is a host.
    Fixed(Box<Linked>, Option<Box<Library>>),
}

impl Wanted {
    pub(super) fn read(context: &Context, findings: &mut Findings) -> Result<Self, Stop> {
        if context.purpose == Purpose::Modules {
            // Modules link no runtime, so its faults are not theirs. A fixed one still tips the choice
            // of toolkit, so that a crate's modules and libraries come from the same one.
            return Ok(Self::settle(context, &mut Findings::default()).unwrap_or(Self::None));
        }
        Self::settle(context, findings)
    }

    fn settle(context: &Context, findings: &mut Findings) -> Result<Self, Stop> {
        let (cudart, host) = (
            context.settings.cudart.as_ref(),
            context.settings.host.as_ref(),
        );
        let is_variable = |setting: &Setting| setting.origin.starts_with("CUDALOCK_");
        // A host implies its runtime, unless a setting at least as strong says otherwise.
        let cudart = cudart.filter(|it| is_variable(it) || !host.is_some_and(is_variable));
        let shared = match cudart {
            Some(it) if it.is_off() => return Ok(Self::None),
            Some(it) if it.is("static") => return Ok(Self::Toolkits { shared: false }),
            Some(it) => ["shared", "dynamic", "dylib"]
                .iter()
                .any(|word| it.is(word)),
            None => false,
        };
        let hosts = host
            .map(|it| of_host(context.env, it, findings))
            .transpose()?
            .flatten();
        let (linker, setting) = match (cudart.filter(|_| !shared), &hosts) {
            (Some(setting), _) => (at_path(context, setting)?, Some(setting)),
            (None, Some(library)) => (library.clone(), host),
            (None, None) => return Ok(Self::Toolkits { shared }),
        };
        let linked = Linked {
            linker,
            loader: None,
            fixed_by: setting.cloned(),
        };
        Ok(Self::Fixed(Box::new(linked), hosts.map(Box::new)))
    }

    fn fixed(&self) -> Option<&Library> {
        match self {
            Self::Fixed(linked, _) => Some(&linked.linker),
            _ => None,
        }
    }

    pub(super) fn release(&self) -> Option<Release> {
        self.fixed()?.release
    }

    pub(super) fn path(&self) -> Option<&Path> {
        Some(&self.fixed()?.path)
    }
}

fn open_named(env: &Env, setting: &Setting, path: &Path, how: String) -> Result<Library, Finding> {
    Library::open(env, RUNTIME, path, how).map_err(|reason| {
        setting
            .refuse(
                Code::InvalidSetting,
                format!("{} {reason:#}", path.display()),
            )
            .about(path)
    })
}

fn at_path(context: &Context, setting: &Setting) -> Result<Library, Finding> {
    let choices = "give `static`, `shared`, or the path of a libcudart or of its folder";
    let mut path = context.env.path(&setting.value);
    if path.is_dir() {
        let folders = library::folders_of(&path, context.platform);
        let find = |shared| {
            folders
                .iter()
                .find_map(|it| library::find_in(it, RUNTIME, shared, context.platform, None))
        };
        let reason = format!("{} holds no libcudart", path.display());
        let prefers_shared = !context.platform.crt_static;
        let found = find(prefers_shared).or_else(|| find(!prefers_shared));
        path = found.ok_or_else(|| setting.refuse(Code::LibraryNotFound, reason).help(choices))?;
    } else if !path.exists() {
        let hint = text::suggestion(&setting.value, ["static", "shared"]);
        return Err(setting
            .refuse(
                Code::LibraryNotFound,
                format!("{} does not exist{hint}", path.display()),
            )
            .help(choices));
    }
    if path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("dll"))
    {
        let reason = "a DLL cannot be linked; name its import library, `cudart.lib`";
        return Err(setting.refuse(Code::InvalidSetting, reason));
    }
    open_named(context.env, setting, &path, format!("named by {setting}"))
        .map_err(|it| it.help(choices))
}

fn of_host(
    env: &Env,
    setting: &Setting,
    findings: &mut Findings,
) -> Result<Option<Library>, Finding> {
    let origin = format!("the host comes from {setting}");
    match host::runtime(env, &host::locate(env, &setting.value)) {
        Ok(runtime) if runtime.is_shared => open_named(
            env,
            setting,
            &runtime.path,
            format!("{}; {origin}", runtime.how),
        )
        .map(Some),
        Ok(runtime) => {
            let message = format!(
                "the host keeps its CUDA {} runtime to itself, so this crate gets one of its own",
                runtime.release
            );
            findings.add([Finding::remark(Code::Choice, message).note(origin)]);
            Ok(None)
        }
        Err(finding)
            if finding.kind() == Code::HostWithoutCuda
                && findings.policy.allows(finding.kind()) =>
        {
            Ok(None)
        }
        Err(finding) => Err(finding.note(origin)),
    }
}

/// The libraries that were asked for and then the runtime, which is the order that a linker needs.
pub(super) fn choose(
    context: &Context,
    runtime: Wanted,
    names: &[String],
    toolkit: &Toolkit,
    origin: &str,
    host_compiler: Option<&Path>,
    findings: &mut Findings,
) -> Vec<Linked> {
    let Context { env, platform, .. } = context;
    let beside = runtime
        .path()
        .map(library::neighbouring)
        .unwrap_or_default();
    let has_host = matches!(runtime, Wanted::Fixed(_, Some(_)));
    let look_for = |name: &str, shared| {
        let found = find(env, platform, toolkit, &beside, name, shared);
        found.or_else(|finding| {
            let compiler = host_compiler.filter(|_| name == DRIVER && !platform.is_windows());
            let stub = compiler.and_then(|it| driver_stub::make(context, toolkit, it));
            let how = "a stub made from the toolkit's `cuda.h`, used for linking only".to_owned();
            stub.and_then(|it| Library::open(env, name, &it, how).ok())
                .ok_or(finding)
        })
    };
    let mut libraries = Vec::new();
    for name in names
        .iter()
        .filter(|it| it.trim_end_matches("_static") != RUNTIME)
    {
        libraries.extend(findings.keep(look_for(name, !name.ends_with("_static"))));
    }
    for (companion, users) in COMPANIONS {
        let is_used = |it: &Library| !it.shared && users.contains(&it.base_name());
        if libraries.iter().any(is_used) {
            // It must follow its users. Newer releases do without some of these.
            libraries.retain(|it| it.name != companion);
            libraries.extend(look_for(companion, false));
        }
    }
    let mut found: Vec<(Linked, _)> = libraries.into_iter().map(|it| (it.into(), None)).collect();
    found.extend(match runtime {
        Wanted::None => None,
        Wanted::Toolkits { shared } => findings
            .keep(look_for(RUNTIME, shared))
            .map(|it| (it.into(), None)),
        Wanted::Fixed(linked, hosts) => Some((*linked, hosts)),
    });

    let mut chosen = Vec::new();
    for (mut linked, hosts) in found {
        let wrong = wrong_machine(&linked.linker.path, linked.linker.abi, platform.abi());
        findings.add(wrong.map(|it| {
            it.note(linked.linker.evidence())
                .help(judge::FOR_ANOTHER_MACHINE)
        }));
        if linked.linker.shared && platform.crt_static && !platform.is_windows() {
            findings.add([judge::shared_in_static_program(&linked.linker)]);
        }
        let loaded = match hosts.filter(|_| linked.linker.shared) {
            Some(hosts) => Some(*hosts),
            // The host brings these itself, wherever the loader would look.
            None if has_host && beside.iter().any(|it| linked.linker.path.starts_with(it)) => None,
            None => at_run_time(context, &linked.linker, findings),
        };
        let real = |it: &Library| it.loadable.as_deref().map(files::real);
        linked.loader = loaded.filter(|it| real(it) != real(&linked.linker));
        findings.add(judge::releases(&linked.sides(toolkit), origin));
        chosen.push(linked);
    }
    chosen
}

impl Linked {
    pub fn sides<'a>(&'a self, toolkit: &'a Toolkit) -> Sides<'a> {
        Sides {
            toolkit,
            linker: &self.linker,
            loader: self.loader.as_ref(),
            fixed_by: self.fixed_by.as_ref(),
        }
    }
}

/// The static library that device code needs in order to launch kernels itself.
pub fn device_runtime(env: &Env, config: &Config) -> Result<Linked, Finding> {
    // It goes with nvcc. But a toolkit may hold nothing for the target, whose runtime then brings it.
    let runtime = config.cudart().filter(|_| config.platform.is_cross());
    let beside = runtime.map(library::neighbouring).unwrap_or_default();
    let linker = find(
        env,
        &config.platform,
        &config.toolkit,
        &beside,
        "cudadevrt",
        false,
    )?;
    match wrong_machine(&linker.path, linker.abi, config.platform.abi()) {
        Some(finding) => Err(finding.help(judge::FOR_ANOTHER_MACHINE)),
        None => Ok(linker.into()),
    }
}

/// Looks beside a fixed runtime, whose host will have loaded what is there, then in the toolkit.
fn find(
    env: &Env,
    platform: &Platform,
    toolkit: &Toolkit,
    beside: &[PathBuf],
    name: &str,
    shared: bool,
) -> Result<Library, Finding> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+".contains(c);
    if name.is_empty() || !name.chars().all(is_plain) {
        let reason =
            "that names no library; give a name such as `cublas`, and any folder in `LIBRARY_PATH`";
        return Err(Setting::new(".library()", name).refuse(Code::LibraryNotFound, reason));
    }
    let mut places: Vec<(PathBuf, String)> = Vec::new();
    places.extend(
        beside
            .iter()
            .map(|it| (it.to_owned(), "found beside the runtime".to_owned())),
    );
    if name == DRIVER {
        places.extend(toolkit.lib_dirs.iter().map(|it| {
            (
                it.join("stubs"),
                "the toolkit's stub, used for linking only".to_owned(),
            )
        }));
    }
    places.extend(
        toolkit
            .lib_dirs
            .iter()
            .map(|it| (it.clone(), "found in the toolkit".to_owned())),
    );
    let major = Some(toolkit.release.major());
    // As a linker does, this passes over files for another machine. The first is kept, to be reported.
    let mut for_another_machine = None;
    let mut look = |places: &[(PathBuf, String)]| {
        places.iter().find_map(|(folder, how)| {
            let path = library::find_in(folder, name, shared, platform, major)?;
            match Library::open(env, name, &path, how.clone()) {
                Ok(library) if wrong_machine(&path, library.abi, platform.abi()).is_some() => {
                    for_another_machine.get_or_insert(library);
                    None
                }
                opened => Some(opened.map_err(|reason| {
                    let message = format!("{} {reason:#}", path.display());
                    Finding::error(Code::LibraryNotFound, message).about(&path)
                })),
            }
        })
    };
    let found = look(&places).or_else(|| {
        let elsewhere = library::elsewhere(env, platform, &toolkit.root);
        places.extend(elsewhere.iter().cloned());
        look(&elsewhere)
    });
    found.or(for_another_machine.map(Ok)).unwrap_or_else(|| {
        let folders = files::existing_folders(places.into_iter().map(|(it, _)| it));
        Err(judge::not_found(toolkit, name, shared, &folders))
    })
}

/// The file that the loader would take for `linked` when the program is started by hand.
fn at_run_time(context: &Context, linked: &Library, findings: &mut Findings) -> Option<Library> {
    let Context {
        env,
        platform,
        settings,
        ..
    } = context;
    let for_elsewhere =
        platform.is_cross() || (linked.name == DRIVER && settings.skips_detection());
    let soname = linked.soname.as_deref().filter(|_| !for_elsewhere)?;
    let profile = env
        .untracked("OUT_DIR")
        .and_then(|it| platform::profile_folder(Path::new(it)));
    let found = if platform.is_windows() {
        dll::search(env, soname, profile)
    } else {
        let mut cargos = env.folders("LD_LIBRARY_PATH");
        cargos.retain(|folder| profile.is_some_and(|it| folder.starts_with(it)));
        let query = loader::Query {
            soname,
            machine: Machine::of_target_arch(platform.cpu())?,
            runpath: &[],
            leave_out: &cargos,
        };
        loader::find(env, &query).ok().map(|it| (it.path, it.how))
    };
    let Some((path, how)) = found else {
        findings.add((linked.name != DRIVER).then(|| judge::only_under_cargo(linked, soname)));
        return None;
    };
    let library = Library::open(env, &linked.name, &path, how.clone()).map_err(|reason| {
        let message = format!(
            "the loader would take {} for {soname}, which {reason:#}",
            path.display()
        );
        findings.add([Finding::error(Code::LibraryNotFound, message).note(format!("it is {how}"))]);
    });
    let library = library.ok()?;
    findings.add(library.is_stub().then(|| judge::stub_loaded(&library)));
    Some(library)
}
