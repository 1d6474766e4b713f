//! Hosts: the program, library or Python interpreter that will load an extension.

mod python;

use std::path::{Path, PathBuf};

use super::loader::{FileId, Loader, Process, Root, Unusable, Visibility};
use super::{Env, Watch, files};
use crate::model::{Code, Finding, Release, text};
use crate::read::cudart;
use crate::read::elf::{self, Identity, Machine};
pub use python::{Packages, is_interpreter};

/// A host at the moment when it opens an extension.
#[derive(Clone)]
pub struct Host {
    pub path: PathBuf,
    pub process: Process,
    /// For a Python interpreter.
    pub packages: Option<Packages>,
    /// The folder of the torch that it has imported.
    pub torch: Option<PathBuf>,
}

/// The runtime that code for a host must fit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRuntime {
    pub path: PathBuf,
    pub release: Release,
    /// Such as "loaded by the host /usr/bin/app, found through `LD_LIBRARY_PATH`".
    pub how: String,
    /// False for a runtime linked into the file at `path`, which no extension can use.
    pub is_shared: bool,
}

fn invalid(path: &Path, reason: impl std::fmt::Display) -> Finding {
    let message = format!("{} cannot be a host: {reason}", path.display());
    Finding::error(Code::InvalidSetting, message)
        .about(path)
        .help("name a program, a shared library or a Python interpreter")
}

/// The path of a typed host: a file, a program on `PATH`, or the folder of a Python environment.
pub fn locate(env: &Env, typed: &str) -> PathBuf {
    let path = env.path(typed);
    let on_path = || env.program(text::unwrap(typed)).filter(|_| !path.exists());
    on_path().unwrap_or(path)
}

/// The file that stands for the host at `path`, and the machine that it is for.
pub fn identify(root: &Root, path: &Path) -> Result<(PathBuf, Machine), Finding> {
    let interpreters = ["bin/python", "bin/python3"].map(|it| path.join(it));
    let interpreter = interpreters.into_iter().find(|it| root.exists(it));
    let path = interpreter.unwrap_or_else(|| path.to_owned());
    let bytes = root.open(&path).map_err(|error| invalid(&path, error))?;
    let own_machine = Machine::of_target_arch(std::env::consts::ARCH);
    match (elf::identify(&bytes), own_machine) {
        (Some(Identity::Linked(machine)), _) => Ok((path, machine)),
        (None, Some(machine)) if python::is_interpreter(&path) => Ok((path, machine)),
        _ if bytes.starts_with(b"#!") => Err(invalid(&path, "it is a script")),
        _ => Err(invalid(
            &path,
            "it is not a 64-bit Linux program or library",
        )),
    }
}

impl Host {
    /// Follows the start of the host at `path`, as [`identify`] gave it.
    pub fn load(env: &Env, loader: &Loader, path: &Path) -> Result<Self, Finding> {
        let mut host = Self {
            path: path.to_owned(),
            process: Process::default(),
            packages: python::is_interpreter(path)
                .then(|| Packages::of_interpreter(env, loader.root, path)),
            torch: None,
        };
        let has_packages = |it: &Packages| it.folders.iter().any(|it| loader.root.exists(it));
        match (host.open(loader, path, Visibility::Global), &host.packages) {
            (Ok(()), _) => {}
            // A script that starts the interpreter, in an environment whose packages are in place.
            (Err(_), Some(packages)) if has_packages(packages) => {}
            (Err(_), Some(_)) => {
                let real = "$(python -c 'import sys; print(sys.executable)')";
                let message = format!("{} only starts Python, and has no packages", path.display());
                return Err(Finding::error(Code::InvalidSetting, message)
                    .about(path)
                    .help(format!("name the interpreter itself: \"{real}\"")));
            }
            (Err(Unusable::Broken(reason)), None) => return Err(invalid(path, reason)),
            (Err(_), None) => return Err(invalid(path, "it cannot be read")),
        }
        host.import_torch(loader)?;
        Ok(host)
    }

    fn open(&mut self, loader: &Loader, path: &Path, seen: Visibility) -> Result<(), Unusable> {
        self.process.open(loader, path, loader.open(path)?, seen);
        Ok(())
    }

    /// What `torch/__init__.py` loads.
    fn import_torch(&mut self, loader: &Loader) -> Result<(), Finding> {
        let Some(packages) = &self.packages else {
            return Ok(());
        };
        let Some(torch) = packages.torch(loader.root) else {
            return Ok(());
        };
        // Where its search paths fail, torch looks in NVIDIA's wheels itself.
        self.process.package_folders = packages.nvidia_folders(loader.root);
        let dependencies = torch.join("lib/libtorch_global_deps.so");
        let mut opened = Vec::new();
        // Before it had that library, torch made all of its symbols global.
        let mut visibility = Visibility::Global;
        if loader.root.exists(&dependencies) {
            opened.push((dependencies, Visibility::Global));
            visibility = Visibility::Local;
        }
        let is_module =
            |it: &PathBuf| files::name(it).starts_with("_C.") && files::name(it).ends_with(".so");
        let entries = loader.root.list(&torch).unwrap_or_default();
        opened.extend(
            entries
                .into_iter()
                .find(is_module)
                .map(|it| (it, visibility)),
        );
        for (path, visibility) in opened {
            self.open(loader, &path, visibility)
                .map_err(|why| match why {
                    Unusable::Broken(reason) => invalid(&path, reason),
                    _ => invalid(&path, "it is not for the interpreter's machine"),
                })?;
        }
        self.process.package_folders.clear();
        self.torch = Some(torch);
        Ok(())
    }

    /// The first shared runtime that it has loaded.
    pub fn runtime(&self) -> Option<FileId> {
        self.process
            .files
            .iter()
            .position(|it| it.image.is_runtime())
    }

    /// The finding for a host that has no CUDA in it.
    pub fn without_cuda(&self) -> Finding {
        let host = self.path.display();
        let error = |message| Finding::error(Code::HostWithoutCuda, message).about(&self.path);
        let pip = format!("{} -m pip install", text::shell_word(&host));
        match (&self.torch, &self.packages) {
            (Some(torch), _) => error(format!("the torch of {host} is a CPU-only build"))
                .note(format!("{} loads no CUDA runtime", torch.display()))
                .help(format!(
                    "install a CUDA build, with the index that pytorch.org names for your release: \
                     `{pip} --force-reinstall torch`"
                )),
            (None, Some(packages)) => error(format!("{host} has neither torch nor a CUDA runtime"))
                .with_notes(
                    packages
                        .folders
                        .iter()
                        .map(|it| format!("looked in {}", it.display())),
                )
                .help("name the interpreter of the environment that will load the code")
                .help(format!(
                    "or install a runtime there: `{pip} nvidia-cuda-runtime`"
                )),
            (None, None) => error(format!("the host {host} loads no CUDA runtime"))
                .help("name a CUDA build of the host, or the library that it opens for CUDA")
                .help("or link a runtime into the extension, and name no host"),
        }
    }
}

/// The shared runtimes in `folders`, each once.
pub fn runtimes_in(root: &Root, folders: &[PathBuf]) -> Vec<(PathBuf, Release)> {
    let mut runtimes: Vec<(PathBuf, Release)> = Vec::new();
    for path in folders
        .iter()
        .flat_map(|it| root.list(it).unwrap_or_default())
    {
        let is_known =
            |(known, _): &(PathBuf, _)| root.resolve(known).ok() == root.resolve(&path).ok();
        if cudart::is_name(files::name(&path))
            && !runtimes.iter().any(is_known)
            && let Some(release) = root.open(&path).ok().and_then(|it| cudart::release(&it))
        {
            runtimes.push((path, release));
        }
    }
    runtimes
}

/// The shared runtime that the host at `path` loads, or else the one that the file contains.
pub fn runtime(env: &Env, path: &Path) -> Result<HostRuntime, Finding> {
    let root = Root::of_machine(env);
    env.watch(Watch::Tool(path.to_owned()));
    let contained = |path: &Path, release| HostRuntime {
        path: path.to_owned(),
        release,
        how: "linked into that file".to_owned(),
        is_shared: false,
    };
    let archive = root.open(path).ok().filter(|it| it.starts_with(b"!<arch>"));
    if let Some(release) = archive.and_then(|bytes| cudart::release(&bytes)) {
        return Ok(contained(path, release));
    }

    let (path, machine) = identify(&root, path)?;
    let host = Host::load(env, &Loader::new(env, &root, machine), &path)?;
    for file in &host.process.files {
        env.watch(Watch::Tool(file.place.path.clone()));
    }
    if let Some(file) = host.runtime().map(|it| &host.process.files[it]) {
        let unknown = || invalid(&file.place.path, "its release cannot be read from its code");
        return Ok(HostRuntime {
            path: file.place.path.clone(),
            release: file.image.runtime_release().ok_or_else(unknown)?,
            how: match file.parent {
                Some(_) => format!(
                    "loaded by the host {}, found {}",
                    path.display(),
                    file.place.origin
                ),
                None => "named as the host".to_owned(),
            },
            is_shared: true,
        });
    }
    if let Some(missing) = host
        .process
        .missing
        .iter()
        .find(|it| cudart::is_name(&it.name))
    {
        return Err(invalid(
            &path,
            format_args!("it needs {}, which is not found", missing.name),
        )
        .with_notes(missing.trail.describe()));
    }
    if let (Some(packages), None) = (&host.packages, &host.torch) {
        let installed = runtimes_in(&root, &packages.nvidia_folders(&root));
        if let Some((runtime, release)) = installed.into_iter().max_by_key(|it| it.1) {
            env.watch(Watch::Tool(runtime.clone()));
            return Ok(HostRuntime {
                path: runtime,
                release,
                how: format!("the newest among the packages of {}", path.display()),
                is_shared: true,
            });
        }
    }
    let own = host
        .process
        .files
        .first()
        .and_then(|it| it.image.runtime_release());
    own.map(|release| contained(&path, release))
        .ok_or_else(|| host.without_cuda())
}
