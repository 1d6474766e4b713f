//! A model of glibc's loader, from ld.so(8) and its source. It reads files and runs none.

#[cfg(feature = "command")]
pub mod binding;
mod image;
mod process;
mod root;
mod search;
mod system;

use std::cell::RefCell;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::file::Bytes;
use super::{Env, Watch};
use crate::model::small::SmallMap;
use crate::read::elf::{self, Dynamic, Identity, Machine};
pub use image::Image;
pub use process::{FileId, Loaded, Missing, Process, Visibility};
pub use root::Root;
use search::SearchPaths;
pub use search::{Origin, Place, Trail};
use system::System;

/// Linux allows a process 65,530 mappings by default.
const MOST_OPEN_FILES: usize = 4096;

/// A question about a program that has yet to be linked.
pub struct Query<'a> {
    pub soname: &'a str,
    pub machine: Machine,
    /// The program's `RUNPATH`.
    pub runpath: &'a [PathBuf],
    /// Entries of `LD_LIBRARY_PATH` to pass over.
    pub leave_out: &'a [PathBuf],
}

pub struct Found {
    pub path: PathBuf,
    /// Such as "found through `LD_LIBRARY_PATH`".
    pub how: String,
    pub image: Rc<Image>,
}

/// The file that the loader would take for a fresh program, or sentences for the places tried.
pub fn find(env: &Env, query: &Query) -> Result<Found, Vec<String>> {
    let root = Root::of_machine(env);
    let mut loader = Loader::new(env, &root, query.machine);
    loader.left_out = query.leave_out.to_vec();
    let place = |folder: &PathBuf| Place {
        path: folder.clone(),
        origin: Origin::Runpath("the program".into()),
    };
    let paths = SearchPaths {
        runpath: query.runpath.iter().map(place).collect(),
        ..SearchPaths::default()
    };
    let hit = loader.search(query.soname, &paths, env.cwd());
    let hit = hit.map_err(|trail| trail.describe())?;
    env.watch(Watch::Tool(hit.place.path.clone()));
    Ok(Found {
        how: format!("found {}", hit.place.origin),
        path: hit.place.path,
        image: hit.image,
    })
}

/// Why a path gives the loader nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unusable {
    Absent,
    OtherMachine,
    /// With the reason, as a clause that starts with "it".
    Broken(String),
}

/// The loader of one machine, with the variables that it would be started under.
pub struct Loader<'a> {
    env: &'a Env,
    pub root: &'a Root,
    pub machine: Machine,
    system: System,
    library_path: Vec<u8>,
    left_out: Vec<PathBuf>,
    preloads: Vec<String>,
    subfolders: RefCell<SmallMap<OsString, Vec<PathBuf>>>,
    images: RefCell<SmallMap<OsString, Rc<Image>>>,
}

impl<'a> Loader<'a> {
    pub fn new(env: &'a Env, root: &'a Root, machine: Machine) -> Self {
        let variable = |name| env.raw(name).unwrap_or_default().as_encoded_bytes();
        let listed = root.open(&root.system("/etc/ld.so.preload")).ok();
        let lists = [
            variable("LD_PRELOAD"),
            listed.as_deref().unwrap_or_default(),
        ];
        let mut preloads = Vec::new();
        for list in lists {
            let names = list.split(|byte| b": \t\n".contains(byte));
            let names = names.filter(|name| !name.is_empty()).take(256);
            preloads.extend(names.map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        Self {
            env,
            root,
            machine,
            system: System::read(root, machine),
            library_path: variable("LD_LIBRARY_PATH").to_vec(),
            left_out: Vec::new(),
            preloads,
            subfolders: RefCell::default(),
            images: RefCell::default(),
        }
    }

    /// The program or library at `path`. A file is the same value by whichever link it is reached.
    pub fn open(&self, path: &Path) -> Result<Rc<Image>, Unusable> {
        let real_path = self.root.resolve(path).map_err(|_| Unusable::Absent)?;
        let mut images = self.images.borrow_mut();
        if let Some(image) = images.get(real_path.as_os_str()) {
            return Ok(Rc::clone(image));
        }
        let bytes = self
            .root
            .open(&real_path)
            .map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => Unusable::Absent,
                _ => Unusable::Broken(error.to_string()),
            })?;
        let image = Rc::new(Image {
            dynamic: self.parse(&bytes)?,
            bytes,
            real_path,
        });
        if images.len() >= MOST_OPEN_FILES {
            images.retain(|_, image| Rc::strong_count(image) > 1);
        }
        images.insert(image.real_path.clone().into(), Rc::clone(&image));
        Ok(image)
    }

    fn parse(&self, bytes: &Bytes) -> Result<Dynamic, Unusable> {
        let broken = |reason: &str| Err(Unusable::Broken(reason.to_owned()));
        match elf::identify(bytes) {
            Some(Identity::Linked(machine)) if machine == self.machine => {
                Dynamic::parse(bytes).or_else(|error| broken(&error.to_string()))
            }
            Some(Identity::Object(machine)) if machine == self.machine => {
                broken("it is an object that has not been linked")
            }
            Some(_) => Err(Unusable::OtherMachine),
            None if bytes.is_empty() => broken("it is empty"),
            None => broken("it is not an ELF file"),
        }
    }
}

/// A path from the bytes that a binary holds.
fn path_of(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}
