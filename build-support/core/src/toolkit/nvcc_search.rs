//! The places where an nvcc may be, in order of precedence.

use std::path::{Path, PathBuf};

use crate::loader::Root;
use crate::model::{NoProgram, Setting, ToolkitOrigin};
use crate::system::{Env, Watch, files};
use crate::{python, settings};

const NVCC: &str = if cfg!(windows) { "nvcc.exe" } else { "nvcc" };

/// The variables that name a compiler or a toolkit, in order of precedence.
pub const VARIABLES: [&str; 6] = [
    settings::NVCC,
    "NVCC",
    "CUDACXX",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
];

/// Where packages keep a toolkit, below the system's root. Later matches of one pattern are newer.
const SYSTEM_TOOLKIT_PATTERNS: [&str; 8] = [
    "usr/local/cuda",
    "usr/local/cuda-*",
    "opt/cuda",
    "opt/cuda-*",
    "usr",
    "usr/lib/cuda",
    "opt/nvidia/hpc_sdk/Linux_*/*/cuda/*",
    "Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*",
];

/// An nvcc that has yet to be examined.
#[derive(Clone, Debug)]
pub struct FoundNvcc {
    pub nvcc: PathBuf,
    pub origin: ToolkitOrigin,
}

/// The first of [`VARIABLES`] that is set.
pub fn explicit(env: &Env) -> Option<Setting> {
    VARIABLES.iter().find_map(|name| env.setting(name))
}

/// The arguments after the program, in a variable such as `CUDACXX="nvcc -ccbin g++-12"`.
pub fn arguments(env: &Env, setting: &Setting) -> Vec<String> {
    env.command_line(&setting.value)
        .map(|(_, arguments)| arguments)
        .unwrap_or_default()
}

/// The nvcc that a variable names: a program, or the folder of a toolkit in any layout.
pub fn named_by(env: &Env, setting: &Setting) -> Result<PathBuf, NoProgram> {
    let path = env.path(&setting.value);
    if path.is_dir() {
        let direct = Some(path.join(NVCC)).filter(|nvcc| nvcc.is_file());
        return direct
            .or_else(|| in_prefix(env, &path).into_iter().next())
            .ok_or_else(|| NoProgram::NoNvccAt(path.join("bin").join(NVCC)));
    }
    env.command_line(&setting.value)
        .map(|(program, _)| program)
        .ok_or_else(|| {
            if path.exists() {
                NoProgram::NotExecutable(path)
            } else {
                env.watch(Watch::Absent(path.clone()));
                NoProgram::Missing(path)
            }
        })
}

/// Every nvcc in a toolkit's folder, a conda environment or a Python environment.
pub fn in_prefix(env: &Env, prefix: &Path) -> Vec<PathBuf> {
    let in_bin = [
        prefix.join("bin").join(NVCC),
        prefix.join("Library/bin").join(NVCC),
    ];
    if !in_bin[0].exists() {
        env.watch(Watch::Absent(in_bin[0].clone()));
    }
    let mut found = in_bin.to_vec();
    found.retain(|nvcc| nvcc.is_file());
    for site in python::sites_below(&Root::of_machine(env), prefix) {
        found.extend(in_wheels(&site));
    }
    found.extend(in_wheels(prefix));
    found
}

fn in_wheels(site_packages: &Path) -> Vec<PathBuf> {
    let mut found = files::glob(site_packages, &format!("nvidia/cu*/bin/{NVCC}"));
    files::sort_newest_first(&mut found);
    found
}

/// The nvcc programs that were found without a setting that names one, and every kind of place that
/// was searched.
#[derive(Debug, Default)]
pub struct Guesses {
    pub found: Vec<FoundNvcc>,
    pub tried: Vec<ToolkitOrigin>,
}

impl Guesses {
    /// `runtime` is the libcudart that the build is tied to, if any; its toolkit may be beside it.
    pub fn make(env: &Env, runtime: Option<&Path>) -> Self {
        let mut guesses = Self::default();
        env.count(&["PATH"]);
        guesses.add(env.programs("nvcc"), ToolkitOrigin::Path);
        for nvcc in env
            .folders("PATH")
            .iter()
            .map(|folder| folder.join(NVCC))
            .filter(|nvcc| !nvcc.exists())
        {
            env.watch(Watch::Absent(nvcc));
        }

        for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
            if let Some(prefix) = env.setting(variable) {
                guesses.add(
                    in_prefix(env, &env.path(&prefix.value)),
                    ToolkitOrigin::Environment(prefix),
                );
            }
        }
        let python = python::INTERPRETERS
            .iter()
            .find_map(|name| env.program(name));
        let prefix = python.and_then(|python| Some(python.parent()?.parent()?.to_owned()));
        let user_prefix = env.home().map(|home| home.join(".local"));
        let mut sites = env.folders("PYTHONPATH");
        let prefixes = [prefix, user_prefix, Some(env.system("usr/local"))];
        for prefix in prefixes.iter().flatten() {
            sites.extend(python::sites_below(&Root::of_machine(env), prefix));
        }
        let wheels = sites.iter().flat_map(|site| in_wheels(site)).collect();
        guesses.add(wheels, ToolkitOrigin::PythonPackages);

        if let Some(runtime) = runtime {
            // The runtime is in `<toolkit>/lib` or in `<toolkit>/targets/x86_64-linux/lib`.
            let roots = [2, 4]
                .into_iter()
                .filter_map(|levels| runtime.ancestors().nth(levels));
            let beside = roots
                .map(|root| root.join("bin").join(NVCC))
                .filter(|nvcc| nvcc.is_file());
            guesses.add(beside.collect(), ToolkitOrigin::BesideRuntime);
        }

        let mut system = Vec::new();
        for pattern in SYSTEM_TOOLKIT_PATTERNS {
            let mut found = files::glob(&env.system(""), &format!("{pattern}/bin/{NVCC}"));
            files::sort_newest_first(&mut found);
            if found.is_empty() && !files::is_pattern(pattern) {
                env.watch(Watch::Absent(env.system(pattern).join("bin").join(NVCC)));
            }
            system.extend(found);
        }
        guesses.add(system, ToolkitOrigin::System);
        guesses
    }

    /// Adds each nvcc that is not already known by another path, and records `origin` as searched.
    pub fn add(&mut self, found: Vec<PathBuf>, origin: ToolkitOrigin) {
        for nvcc in found {
            let real = files::real(&nvcc);
            if !self
                .found
                .iter()
                .any(|known| files::real(&known.nvcc) == real)
            {
                self.found.push(FoundNvcc {
                    nvcc,
                    origin: origin.clone(),
                });
            }
        }
        self.tried.push(origin);
    }
}
