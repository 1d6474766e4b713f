//! The search for one library, in the order of `_dl_map_object` in glibc's `dl-load.c`.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::system::CACHE;
use super::{Image, Loader, Unusable, path_of};
use crate::observe::Watch;
use crate::read::find;

/// The most places that are remembered of one search.
const LONGEST_TRAIL: usize = 64;

/// Why the loader looks in a place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It was given the file's path.
    Path,
    Preload,
    /// The `RPATH` of this file, which those below it inherit.
    Rpath(PathBuf),
    LibraryPath,
    /// The `RUNPATH` of this file.
    Runpath(PathBuf),
    Cache,
    Default,
    /// The loader would not look there, but Python code may load it from there beforehand.
    Package,
}

/// Completes "it was found ...".
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        match self {
            Self::Path => f.write_str("by its path"),
            Self::Preload => f.write_str("through `LD_PRELOAD`"),
            Self::Rpath(owner) => write!(f, "through the RPATH of {}", name(owner)),
            Self::LibraryPath => f.write_str("through `LD_LIBRARY_PATH`"),
            Self::Runpath(owner) => write!(f, "through the RUNPATH of {}", name(owner)),
            Self::Cache => f.write_str("through the cache that `ldconfig` writes"),
            Self::Default => f.write_str("by default"),
            Self::Package => f.write_str("among the Python packages"),
        }
    }
}

/// A folder to look in, or for the cache and for a path, a file.
#[derive(Clone, Debug)]
pub struct Place {
    pub path: PathBuf,
    pub origin: Origin,
}

/// What the file that needs a library adds to the search.
#[derive(Default)]
pub struct SearchPaths {
    pub rpath: Vec<Place>,
    pub runpath: Vec<Place>,
    pub shuns_default_folders: bool,
}

pub struct Hit {
    pub place: Place,
    pub image: Rc<Image>,
}

/// Every place that a search tried in vain.
#[derive(Clone, Debug, Default)]
pub struct Trail {
    pub places: Vec<Place>,
    /// Files of the right name that are for another machine.
    pub passed_over: Vec<PathBuf>,
    /// A file of the right name that is no library. The loader gives up there.
    pub stopped_at: Option<(PathBuf, String)>,
}

impl Trail {
    /// One sentence for each kind of place.
    pub fn describe(&self) -> Vec<String> {
        const SHOWN: usize = 12;
        let mut lines = Vec::new();
        for places in self.places.chunk_by(|a, b| a.origin == b.origin) {
            let paths = places.iter().take(SHOWN).map(|place| place.path.display());
            let mut list = crate::model::text::join(paths, ", ");
            if places.len() > SHOWN {
                list += &format!(" and {} more", places.len() - SHOWN);
            }
            lines.push(format!("looked {}: {list}", places[0].origin));
        }
        for path in &self.passed_over {
            lines.push(format!(
                "passed over {}: it is for another machine",
                path.display()
            ));
        }
        if let Some((path, reason)) = &self.stopped_at {
            lines.push(format!("stopped at {}: {reason}", path.display()));
        }
        lines
    }
}

impl Loader<'_> {
    /// The folders of a search path, with `$ORIGIN` standing for `origin`.
    pub(super) fn folders(&self, list: &[u8], separators: &[u8], origin: &Path) -> Vec<PathBuf> {
        if list.is_empty() {
            return Vec::new();
        }
        let mut seen = BTreeSet::new();
        let entries = list
            .split(|byte| separators.contains(byte))
            .filter(|entry| seen.insert(*entry));
        entries.map(|entry| self.expand(entry, origin)).collect()
    }

    /// An absolute path for `entry`, with `$ORIGIN`, `$LIB` and `$PLATFORM` replaced.
    pub(super) fn expand(&self, entry: &[u8], origin: &Path) -> PathBuf {
        let platform = self.machine.name().unwrap_or_default();
        let tokens = [
            ("ORIGIN", origin.as_os_str().as_encoded_bytes()),
            ("LIB", self.system.lib.as_bytes()),
            ("PLATFORM", platform.as_bytes()),
        ];
        let mut expanded = Vec::new();
        let mut rest = entry;
        // No file has a path longer than Linux allows.
        while let Some(&byte) = rest.first().filter(|_| expanded.len() <= 4096) {
            let token = tokens
                .iter()
                .filter(|_| byte == b'$')
                .find_map(|(name, value)| Some((*value, strip_token(rest, name)?)));
            let plain = || rest.split_at(1 + find(&rest[1..], b"$").unwrap_or(rest.len() - 1));
            let (value, after) = token.unwrap_or_else(plain);
            expanded.extend(value);
            rest = after;
        }
        let path = path_of(&expanded);
        if strip_token(entry, "ORIGIN").is_some() && path.starts_with(origin) {
            path
        } else if path.is_absolute() || self.root.is_image() {
            self.root.enter(path)
        } else {
            self.env.cwd().join(path)
        }
    }

    /// The library `name`, for a process whose program is in the folder `origin`.
    pub fn search(&self, name: &str, paths: &SearchPaths, origin: &Path) -> Result<Hit, Trail> {
        let placed = |origin: Origin| {
            move |path| Place {
                path,
                origin: origin.clone(),
            }
        };
        let mut library_path = self.folders(&self.library_path, b":;", origin);
        library_path.retain(|folder| !self.left_out.contains(folder));
        let mut places = paths.rpath.clone();
        places.extend(library_path.into_iter().map(placed(Origin::LibraryPath)));
        places.extend_from_slice(&paths.runpath);
        places.push(placed(Origin::Cache)(self.root.system(CACHE)));
        let defaults = &self.system.default_folders;
        if !paths.shuns_default_folders {
            places.extend(defaults.iter().cloned().map(placed(Origin::Default)));
        }

        let mut trail = Trail::default();
        for place in places {
            let mut files = Vec::new();
            if place.origin == Origin::Cache {
                let is_default = |file: &PathBuf| defaults.iter().any(|it| file.starts_with(it));
                let cached = self.system.cached(name).map(|file| self.root.enter(file));
                files.extend(cached.filter(|it| !(paths.shuns_default_folders && is_default(it))));
            } else {
                files.extend(self.subfolders(&place.path).iter().map(|it| it.join(name)));
            }
            for file in files {
                if let Some(hit) = self.try_file(file, &place.origin, &mut trail) {
                    return Ok(hit);
                }
                if trail.stopped_at.is_some() {
                    return Err(trail);
                }
            }
            if place.origin == Origin::LibraryPath && !self.root.exists(&place.path.join(name)) {
                self.env.watch(Watch::Absent(place.path.join(name)));
            }
            if trail.places.len() < LONGEST_TRAIL {
                trail.places.push(place);
            }
        }
        Err(trail)
    }

    /// Those that exist of `folder` and its subfolders for this processor, best first.
    fn subfolders(&self, folder: &Path) -> Vec<PathBuf> {
        let mut known = self.subfolders.borrow_mut();
        let existing = known.get_or_insert(folder.into(), || {
            let all = self.system.subfolders.iter().map(|it| folder.join(it));
            all.filter(|it| self.root.exists(it)).collect()
        });
        existing.clone()
    }

    /// The library at `path`, if the loader would take it. Otherwise `trail` learns why not.
    pub fn try_file(&self, path: PathBuf, origin: &Origin, trail: &mut Trail) -> Option<Hit> {
        match self.open(&path) {
            Ok(image) if image.dynamic.is_program => {
                trail.stopped_at = Some((path, "it is a program, not a library".to_owned()));
            }
            Ok(image) => {
                let origin = origin.clone();
                let place = Place { path, origin };
                return Some(Hit { place, image });
            }
            Err(Unusable::Absent) => {}
            Err(Unusable::OtherMachine) => trail.passed_over.push(path),
            Err(Unusable::Broken(reason)) => trail.stopped_at = Some((path, reason)),
        }
        None
    }
}

/// What follows `$NAME` or `${NAME}` at the start of `text`.
fn strip_token<'a>(text: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let text = text.strip_prefix(b"$")?;
    if let Some(braced) = text.strip_prefix(b"{") {
        return braced.strip_prefix(name.as_bytes())?.strip_prefix(b"}");
    }
    let rest = text.strip_prefix(name.as_bytes())?;
    let goes_on = |&byte: &u8| byte.is_ascii_alphanumeric() || byte == b'_';
    (!rest.first().is_some_and(goes_on)).then_some(rest)
}
