//! Deciding which CUDA runtime to link, as far as that is possible before a toolkit is chosen.
//!
//! This comes first because a runtime that is fixed by a setting or by the host limits which
//! toolkits can be used.

use std::path::Path;

use super::{Context, Purpose};
use crate::model::libraries::RUNTIME;
use crate::model::{
    Code, Finding, Findings, HostRuntimeOrigin, Library, LibraryOrigin, Setting, text,
};
use crate::probe::{Env, library, library_search};
use crate::python::{self, HostFacts};
use crate::select::Settings;
use crate::select::libraries::{RuntimeRequest, runtime_request};

const CUDART_SETTING_HELP: &str =
    "give `static`, `shared`, or the path of a libcudart or of its folder";

/// The facts of the host, if one is named. A build examines it here and nowhere else.
pub fn examine_host(context: &Context, settings: &Settings) -> Option<HostFacts> {
    let (env, setting) = (context.env, settings.host.as_ref()?);
    let examined = context.options.examined_host.clone();
    examined.or_else(|| {
        Some(HostFacts::examine(
            env,
            &python::locate(env, &setting.value),
        ))
    })
}

pub enum PlannedRuntime {
    /// No runtime is linked.
    None,
    /// The runtime comes from whichever toolkit is chosen.
    FromToolkit { shared: bool },
    /// A setting or the host determines the runtime's file.
    Fixed {
        /// The file to give to the linker.
        linker: Box<Library>,
        /// The runtime that the host will have loaded, if there is a host.
        of_host: Option<Box<Library>>,
    },
}

impl PlannedRuntime {
    pub fn read(
        context: &Context,
        settings: &Settings,
        host: Option<&HostFacts>,
        findings: &mut Findings,
    ) -> Result<Self, Finding> {
        if context.purpose == Purpose::Modules {
            // Modules link no runtime, so problems with it are not reported. A fixed runtime still
            // guides the choice of toolkit, so that a crate's modules and libraries come from the
            // same one.
            return Ok(
                Self::open(context, settings, host, &mut Findings::default()).unwrap_or(Self::None),
            );
        }
        Self::open(context, settings, host, findings)
    }

    fn open(
        context: &Context,
        settings: &Settings,
        host: Option<&HostFacts>,
        findings: &mut Findings,
    ) -> Result<Self, Finding> {
        let mut open_host_runtime = || match settings.host.as_ref().zip(host) {
            Some((setting, host)) => shared_runtime_of_host(context.env, setting, host, findings),
            None => Ok(None),
        };
        let (linker, of_host) =
            match runtime_request(settings.cudart.as_ref(), settings.host.as_ref()) {
                RuntimeRequest::None => return Ok(Self::None),
                RuntimeRequest::Static => return Ok(Self::FromToolkit { shared: false }),
                RuntimeRequest::HostsOrToolkits { shared } => match open_host_runtime()? {
                    Some(runtime) => (runtime.clone(), Some(runtime)),
                    None => return Ok(Self::FromToolkit { shared }),
                },
                RuntimeRequest::AtPath(setting) => {
                    let of_host = open_host_runtime()?;
                    (open_runtime_at_path(context, setting)?, of_host)
                }
            };
        Ok(Self::Fixed {
            linker: Box::new(linker),
            of_host: of_host.map(Box::new),
        })
    }

    /// The file that the build is tied to, if any.
    pub fn fixed(&self) -> Option<&Library> {
        match self {
            Self::Fixed { linker, .. } => Some(linker),
            _ => None,
        }
    }
}

fn open_named(
    env: &Env,
    setting: &Setting,
    path: &Path,
    origin: LibraryOrigin,
) -> Result<Library, Finding> {
    library::open(env, RUNTIME, path, origin).map_err(|reason| {
        setting
            .refuse(
                Code::InvalidSetting,
                format!("{} {reason:#}", path.display()),
            )
            .about(path)
    })
}

/// Opens the runtime that `setting` names, either as a file or as a folder that holds one.
fn open_runtime_at_path(context: &Context, setting: &Setting) -> Result<Library, Finding> {
    let Context { env, platform, .. } = *context;
    let not_found = |reason: String| {
        setting
            .refuse(Code::LibraryNotFound, reason)
            .help(CUDART_SETTING_HELP)
    };
    let mut path = env.path(&setting.value);
    if path.is_dir() {
        let folders = library_search::folders_of(&path, platform);
        let find = |shared| {
            folders
                .iter()
                .find_map(|folder| library_search::find_in(folder, RUNTIME, shared, platform, None))
        };
        let prefers_shared = !platform.crt_static;
        let found = find(prefers_shared).or_else(|| find(!prefers_shared));
        path = found.ok_or_else(|| not_found(format!("{} holds no libcudart", path.display())))?;
    } else if !path.exists() {
        let hint = text::suggestion(&setting.value, ["static", "shared"]);
        return Err(not_found(format!(
            "{} does not exist{hint}",
            path.display()
        )));
    }
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("dll"))
    {
        let reason = "a DLL cannot be linked; name its import library, `cudart.lib`";
        return Err(setting.refuse(Code::InvalidSetting, reason));
    }
    open_named(env, setting, &path, LibraryOrigin::Setting(setting.clone()))
        .map_err(|finding| finding.help(CUDART_SETTING_HELP))
}

/// The shared runtime of the host that `setting` names. It is `None` if the host's runtime is
/// linked statically, or if the host has none and the policy allows that.
fn shared_runtime_of_host(
    env: &Env,
    setting: &Setting,
    host: &HostFacts,
    findings: &mut Findings,
) -> Result<Option<Library>, Finding> {
    let with_origin = |finding: Finding| finding.note(format!("the host comes from {setting}"));
    match host.runtime.clone() {
        Ok(runtime) if runtime.origin == HostRuntimeOrigin::Contained => {
            let message = format!(
                "the host keeps its CUDA {} runtime to itself, so this crate gets one of its own",
                runtime.release
            );
            findings.add([with_origin(Finding::remark(Code::Choice, message))]);
            Ok(None)
        }
        Ok(runtime) => {
            let origin = LibraryOrigin::Host(setting.clone(), runtime.origin);
            open_named(env, setting, &runtime.path, origin).map(Some)
        }
        Err(fault)
            if fault.kind() == Code::HostWithoutCuda && findings.policy.allows(fault.kind()) =>
        {
            Ok(None)
        }
        Err(fault) => Err(with_origin(fault)),
    }
}
