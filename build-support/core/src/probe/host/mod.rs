//! The former names of [`crate::python`]. This file goes with its last caller.

mod active;

use std::path::{Path, PathBuf};

use crate::model::{Cpu, Finding, Release};
use crate::probe::Env;
use crate::probe::loader::{FileId, Loader, Process, Root};
use crate::python::{self, HostFacts, HostRuntime, PythonEnvironment, Torch};
pub use crate::python::{is_interpreter, locate, runtimes_in};
pub use active::active_environment;

#[derive(Clone, Debug, Default)]
pub struct Packages {
    pub folders: Vec<PathBuf>,
    pub python: Option<String>,
    pub environment: Option<PythonEnvironment>,
}

impl Packages {
    pub fn of_interpreter(env: &Env, root: &Root, path: &Path) -> Self {
        Self::of(PythonEnvironment::read(env, root, path))
    }

    fn of(python: PythonEnvironment) -> Self {
        Self {
            folders: python.folders.clone(),
            python: python.version.clone(),
            environment: Some(python),
        }
    }

    pub fn around(path: &Path) -> Self {
        Self {
            folders: Vec::from_iter(python::site_of(path).map(Path::to_owned)),
            ..Self::default()
        }
    }

    pub fn torch(&self, root: &Root) -> Option<PathBuf> {
        Some(Torch::find(root, &self.folders)?.folder)
    }

    pub fn nvidia_folders(&self, root: &Root) -> Vec<PathBuf> {
        python::nvidia_folders(root, &self.folders)
    }
}

#[derive(Clone)]
pub struct Host {
    pub path: PathBuf,
    pub process: Process,
    pub packages: Option<Packages>,
    pub torch: Option<PathBuf>,
    host: python::Host,
}

impl Host {
    pub fn load(env: &Env, loader: &Loader, path: &Path) -> Result<Self, Finding> {
        let host = python::Host::identify(env, loader.root, path)?;
        Ok(Self {
            path: host.path.clone(),
            process: host.start(loader)?,
            packages: host.python.clone().map(Packages::of),
            torch: host.torch().map(|torch| torch.folder.clone()),
            host,
        })
    }

    pub fn runtime(&self) -> Option<FileId> {
        python::shared_runtime(&self.process)
    }

    pub fn without_cuda(&self) -> Finding {
        self.host.without_cuda()
    }
}

pub fn identify(root: &Root, path: &Path) -> Result<(PathBuf, Cpu), Finding> {
    let host = python::Host::identify(&Env::new([], PathBuf::new()), root, path)?;
    Ok((host.path, host.cpu))
}

pub fn runtime(env: &Env, path: &Path) -> Result<Result<HostRuntime, Finding>, Finding> {
    Ok(HostFacts::examine(env, path).runtime)
}

pub fn cuda_of_torch(root: &Root, folder: &Path) -> Option<Release> {
    Torch::find(root, &[folder.parent()?.to_owned()])?.cuda
}
