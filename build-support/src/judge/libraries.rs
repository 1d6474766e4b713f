//! The runtime and CUDA's other libraries, as a build judges them.

use std::path::{Path, PathBuf};

use super::runtime::{self, Side};
use super::toolkit::how_to_get;
use crate::model::{Code, Finding, Release, text};
use crate::observe::Setting;
use crate::observe::library::{DRIVER, KNOWN, Library, RUNTIME};
use crate::observe::toolkit::Toolkit;

pub const FOR_ANOTHER_MACHINE: &str = "set `CUDALOCK_CUDART` to a runtime for the target, such as that of \
     `pip install --target DIR --only-binary :all: --platform PLATFORM nvidia-cuda-runtime`, \
     where PLATFORM is `manylinux2014_aarch64` or `win_amd64`";

/// Libraries whose soname has the major release of their toolkit. The others count on their own.
const NUMBERED_LIKE_THE_TOOLKIT: [&str; 5] = ["cublas", "cublasLt", "nvrtc", "nvJitLink", "nvjpeg"];

/// Who takes a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    Linker,
    Loader,
}

impl Consumer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Linker => "the linker",
            Self::Loader => "the loader (which starts the program)",
        }
    }
}

/// A toolkit, and the files of one library.
pub struct Sides<'a> {
    pub toolkit: &'a Toolkit,
    pub linker: &'a Library,
    pub loader: Option<&'a Library>,
    pub fixed_by: Option<&'a Setting>,
}

impl<'a> Sides<'a> {
    pub fn files(&self) -> impl Iterator<Item = (Consumer, &'a Library)> {
        std::iter::once((Consumer::Linker, self.linker))
            .chain(self.loader.map(|it| (Consumer::Loader, it)))
    }

    /// What to do when the file that `consumer` takes does not fit the toolkit.
    pub fn remedies(&self, consumer: Consumer, library: &Library) -> Vec<String> {
        let nvcc = self.toolkit.release;
        let other_nvcc = library.release.filter(|it| *it != nvcc);
        let other_nvcc = other_nvcc.map(|it| {
            format!(
                "build with the nvcc of that runtime, CUDA {it}: {}",
                how_to_get(it)
            )
        });
        let other_library = match (consumer, self.fixed_by) {
            (Consumer::Loader, _) => format!(
                "make the loader take the file that is linked: {}",
                put_first(self.linker)
            ),
            (Consumer::Linker, Some(setting)) if setting.origin.to_lowercase().contains("host") => {
                format!("or use a host that was built for CUDA {nvcc}")
            }
            (Consumer::Linker, Some(_)) => {
                "or link this toolkit's own runtime: `export CUDALOCK_CUDART=static`".to_owned()
            }
            (Consumer::Linker, None) => format!(
                "install the lib{} of CUDA {nvcc}{}",
                library.name,
                package(self.toolkit, &library.name)
            ),
        };
        match consumer {
            Consumer::Linker => other_nvcc.into_iter().chain([other_library]).collect(),
            Consumer::Loader => std::iter::once(other_library).chain(other_nvcc).collect(),
        }
    }
}

fn put_first(library: &Library) -> String {
    let file = library.loadable.as_ref().unwrap_or(&library.path);
    let folder = file.parent().unwrap_or(file).display();
    if library.is_for_windows() {
        return format!("`set \"PATH={folder};%PATH%\"`, or copy the DLL beside the program");
    }
    let folder = text::shell_word(folder);
    format!("`export LD_LIBRARY_PATH={folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}`")
}

/// The release of each file against the toolkit's. `origin` says how the toolkit was found.
pub fn releases(sides: &Sides, origin: &str) -> Vec<Finding> {
    let nvcc = sides.toolkit.release;
    let compiler = Side {
        release: nvcc,
        evidence: format!(
            "nvcc is {} (CUDA {nvcc}), {origin}",
            sides.toolkit.nvcc.display()
        ),
    };
    let judge = |(consumer, library): (Consumer, &Library)| {
        let other_major = library
            .soname_major()
            .filter(|major| *major != nvcc.major());
        let finding = match (library.name.as_str(), library.release, other_major) {
            (RUNTIME, Some(release), _) => runtime::compare(
                &compiler,
                &Side {
                    release,
                    evidence: library.evidence(),
                },
                consumer.name(),
            )?,
            (RUNTIME, None, None) => {
                let message = format!(
                    "the release of {} cannot be read from its code, so only its symbols are judged",
                    library.path.display()
                );
                return Some(Finding::warning(Code::NotJudged, message).about(&library.path));
            }
            (name, _, Some(major))
                if name == RUNTIME
                    || (nvcc.major() >= 11 && NUMBERED_LIKE_THE_TOOLKIT.contains(&name)) =>
            {
                let message = format!(
                    "nvcc is CUDA {nvcc}, but {} would take the lib{name} of CUDA {major}",
                    consumer.name()
                );
                Finding::error(Code::ReleaseMismatch, message)
                    .note(&compiler.evidence)
                    .note(library.evidence())
            }
            _ => return None,
        };
        Some(
            finding
                .about(&library.path)
                .with_remedies(sides.remedies(consumer, library)),
        )
    };
    sides.files().filter_map(judge).collect()
}

/// Words for the package that holds a library, in the way that this toolkit was installed.
fn package(toolkit: &Toolkit, name: &str) -> String {
    let release: Release = toolkit.release;
    let base = name
        .trim_end_matches("_static")
        .trim_end_matches("Lt")
        .to_lowercase();
    let site_packages = toolkit
        .root
        .parent()
        .filter(|it| it.ends_with("nvidia"))
        .and_then(Path::parent);
    let prefix = text::shell_word(toolkit.root.display());
    match (site_packages, base.as_str()) {
        (Some(_), DRIVER) => "; no wheel has its stub, so install the driver, or name in `LIBRARY_PATH` the `stubs` folder of conda-forge's `cuda-driver-dev`".to_owned(),
        (_, "cudnn" | "nccl") => format!(
            ", as it is no part of the toolkit: `pip install nvidia-{base}-cu{}` in the active Python environment",
            release.major()
        ),
        (Some(_), _) if name.ends_with("_static") => {
            format!("; the wheels have only the shared one, so ask for `{}`", name.trim_end_matches("_static"))
        }
        (Some(site), _) => format!(
            ": `pip install 'cuda-toolkit[{base}]=={release}.*'` in the toolkit's Python environment ({})",
            site.display()
        ),
        (None, _) if toolkit.is_from_conda => {
            let package = match base.as_str() {
                DRIVER => "cuda-driver-dev".to_owned(),
                RUNTIME | "cudadevrt" => "cuda-cudart-static".to_owned(),
                "nvrtc" => "cuda-nvrtc-dev".to_owned(),
                _ => format!("lib{base}-{}", if name.ends_with("_static") { "static" } else { "dev" }),
            };
            format!(": `conda install -p {prefix} -c conda-forge {package}`")
        }
        (None, _) => ", with the installer that the toolkit came from".to_owned(),
    }
}

pub fn not_found(toolkit: &Toolkit, name: &str, shared: bool, folders: &[PathBuf]) -> Finding {
    let kind = if shared { "shared" } else { "static" };
    let base = name.trim_end_matches("_static");
    let hint = if KNOWN.contains(&base) || base == RUNTIME {
        String::new()
    } else {
        text::suggestion(base, KNOWN)
    };
    let message = format!(
        "found no {kind} lib{base} for CUDA {}{hint}",
        toolkit.release
    );
    let finding = Finding::error(Code::LibraryNotFound, message)
        .note(format!("nvcc is {}", toolkit.nvcc.display()))
        .with_notes(
            folders
                .iter()
                .map(|it| format!("looked in {}", it.display())),
        );
    let is_known = KNOWN.contains(&base) || [RUNTIME, "cudadevrt"].contains(&base);
    let finding = finding.help(if is_known {
        format!("install it{}", package(toolkit, name))
    } else {
        "check its name, which is the one that `-l` takes, and install it".to_owned()
    });
    match name {
        RUNTIME => finding.help("or name a libcudart or its folder in `CUDALOCK_CUDART`"),
        _ => finding.help("or add its folder to `LIBRARY_PATH`"),
    }
}

pub fn shared_in_static_program(library: &Library) -> Finding {
    let message = format!(
        "`+crt-static` makes a program that can load no shared library, such as {}",
        library.path.display()
    );
    Finding::error(Code::InvalidSetting, message)
        .help("link the static library, as with `CUDALOCK_CUDART=static`, or drop `+crt-static`")
}

/// A note, since the final crate may embed a path, or the program may be for a machine that has one.
pub fn only_under_cargo(library: &Library, soname: &str) -> Finding {
    let message = format!(
        "`cargo run` and `cargo test` will find {soname}, but a program started by hand may not"
    );
    let embed = if library.is_for_windows() {
        ""
    } else {
        "unless the final crate's build script calls `cudalock::embed_runtime_path()`, "
    };
    Finding::remark(Code::LibraryNotFound, message)
        .about(&library.path)
        .help(format!("{embed}{}", put_first(library)))
}

pub fn stub_loaded(library: &Library) -> Finding {
    let message = format!(
        "the loader would take a link-time stub, {}, on which every call fails",
        library.path.display()
    );
    Finding::error(Code::StubDriver, message)
        .about(&library.path)
        .note(library.evidence())
        .help("remove the `stubs` folder from `LD_LIBRARY_PATH` or the loader's settings; cudalock links without it")
}
