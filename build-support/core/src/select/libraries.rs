//! Choosing which runtime to ask for, and which libraries to link in which order.

use crate::model::Setting;
use crate::model::libraries::{self, RUNTIME, base_name};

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
pub fn runtime_request<'a>(
    cudart: Option<&'a Setting>,
    host: Option<&Setting>,
) -> RuntimeRequest<'a> {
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
