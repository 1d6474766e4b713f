//! Choosing which CUDA runtime to link, as far as that is possible before a toolkit is chosen, and which
//! other libraries in which order.
//!
//! The runtime comes first because one that is fixed by a setting or by the host limits which toolkits can
//! be used.

use std::path::Path;

use super::{library, library_search};
use crate::model::libraries::{self, RUNTIME, base_name};
use crate::model::{
    Code, Finding, Findings, HostRuntimeOrigin, Library, LibraryOrigin, Setting, text,
};
use crate::options::{Context, Purpose, Settings};
use crate::python::{self, HostFacts};
use crate::system::Env;

/// The runtime that the settings ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeRequest<'a> {
    None,
    /// The toolkit's static one, whatever the host has.
    Static,
    /// The host's runtime, if there is a host and its runtime is a shared library. Otherwise the
    /// toolkit's.
    HostsOrToolkits {
        shared: bool,
    },
    /// The file or folder that this setting names.
    AtPath(&'a Setting),
}

/// Naming a host selects its runtime, unless `cudart` says otherwise. A host in a variable
/// overrides a `cudart` in the build script.
fn runtime_request<'a>(cudart: Option<&'a Setting>, host: Option<&Setting>) -> RuntimeRequest<'a> {
    let is_variable = |setting: &Setting| setting.variable().is_some();
    let is_shared = |setting: &Setting| {
        ["shared", "dynamic", "dylib"]
            .iter()
            .any(|word| setting.is(word))
    };
    match cudart.filter(|cudart| is_variable(cudart) || !host.is_some_and(is_variable)) {
        None => RuntimeRequest::HostsOrToolkits { shared: false },
        Some(setting) if setting.is_off() => RuntimeRequest::None,
        Some(setting) if setting.is("static") => RuntimeRequest::Static,
        Some(setting) if is_shared(setting) => RuntimeRequest::HostsOrToolkits { shared: true },
        Some(setting) => RuntimeRequest::AtPath(setting),
    }
}

/// A library to look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LibraryRequest<'a> {
    pub name: &'a str,
    pub shared: bool,
    /// False for an archive that is only another's dependency, since newer releases omit some of
    /// those.
    pub is_required: bool,
}

/// The libraries that `names` stand for, except the runtime. Each archive precedes its
/// dependencies.
pub fn link_order(names: &[String]) -> Vec<LibraryRequest<'_>> {
    let mut order = Vec::new();
    for name in names.iter().filter(|name| base_name(name) != RUNTIME) {
        push_with_dependencies(&mut order, name, base_name(name) == name, true);
    }
    order
}

/// Moves or adds a library to the end of `order`, followed by its dependencies.
fn push_with_dependencies<'a>(
    order: &mut Vec<LibraryRequest<'a>>,
    name: &'a str,
    shared: bool,
    is_named: bool,
) {
    let earlier = order.iter().position(|request| request.name == name);
    let is_required = earlier.is_some_and(|index| order.remove(index).is_required) || is_named;
    order.push(LibraryRequest {
        name,
        shared,
        is_required,
    });
    if !shared && let Some(library) = libraries::named(name) {
        for needed in library.static_needs {
            push_with_dependencies(order, needed, false, false);
        }
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_in_a_variable_beats_a_runtime_in_the_script() {
        let (in_script, in_variable) = (
            Setting::of_call("cudart", "static"),
            Setting::of_variable("CUDALOCK_CUDART", "/lib"),
        );
        let (host_call, host_variable) = (
            Setting::of_call("loaded_by", "app"),
            Setting::of_variable("CUDALOCK_HOST", "app"),
        );
        let hosts = RuntimeRequest::HostsOrToolkits { shared: false };
        assert_eq!(
            runtime_request(Some(&in_script), Some(&host_variable)),
            hosts
        );
        assert_eq!(
            runtime_request(Some(&in_script), Some(&host_call)),
            RuntimeRequest::Static
        );
        assert_eq!(
            runtime_request(Some(&in_variable), Some(&host_variable)),
            RuntimeRequest::AtPath(&in_variable)
        );
    }

    #[test]
    fn an_archive_comes_before_those_that_it_needs() {
        let names = [
            "cublasLt_static",
            "cudart",
            "cublas_static",
            "curand_static",
            "nvrtc",
        ]
        .map(String::from);
        let order = link_order(&names);
        let order: Vec<_> = order
            .iter()
            .map(|request| (request.name, request.is_required))
            .collect();
        let expected = [
            ("cublas_static", true),
            ("cublasLt_static", true),
            ("curand_static", true),
            ("culibos", false),
            ("nvrtc", true),
        ];
        assert_eq!(order, expected);
    }
}
