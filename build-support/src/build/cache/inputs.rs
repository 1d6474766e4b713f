//! The files that a compile read: describing them afterwards, and telling later whether they still hold.
//!
//! A list of headers cannot show one that is added later, earlier on the include path. So a description
//! also sums up which *namesakes* exist: every header's name, tried in every folder that is searched.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use crate::build::package::Package;
use crate::observe::{Env, Watch, files, lock};
use crate::read::entry::{Description, Digest, Input, digest};
use crate::read::find_all;

/// The `stat` of a name that is no file. nvcc lists those of `#line` directives too.
const ABSENT: &str = "absent";

/// The folders that a compile searches for headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IncludePath {
    pub user: Vec<PathBuf>,
    /// The toolkit's and the host compiler's.
    pub system: Vec<PathBuf>,
}

/// Text that changes whenever a file does.
fn stat(metadata: &Metadata) -> String {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let it = metadata;
        format!(
            "{}:{}:{}.{}:{}.{}",
            it.ino(),
            it.size(),
            it.mtime(),
            it.mtime_nsec(),
            it.ctime(),
            it.ctime_nsec()
        )
    }
    // Elsewhere a file can be replaced without a trace, so it is always read.
    #[cfg(not(unix))]
    format!("{}:{:?}", metadata.len(), SystemTime::now()).replace(' ', "")
}

/// Whether a file was changed between `start` and now.
fn changed_since(metadata: &Metadata, start: SystemTime) -> bool {
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        SystemTime::UNIX_EPOCH
            + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
    };
    #[cfg(not(unix))]
    let changed = metadata.modified().unwrap_or(start);
    // Some file systems count whole seconds, or twos.
    let is_coarse = changed
        .duration_since(SystemTime::UNIX_EPOCH)
        .is_ok_and(|it| it.subsec_nanos() == 0);
    changed + Duration::from_secs(if is_coarse { 2 } else { 0 }) > start
}

/// The names in `__has_include(<name>)`.
fn probes(text: &[u8]) -> Vec<String> {
    let name_after = |at: usize| {
        let line = text[at..]
            .split(|&byte| byte == b'\n' || byte == b')')
            .next()?;
        let name = line.split(|byte| b"<>\"".contains(byte)).nth(1)?;
        Some(String::from_utf8_lossy(name).into_owned()).filter(|it| !it.is_empty())
    };
    find_all(text, b"__has_include")
        .filter_map(name_after)
        .collect()
}

/// Describes finished compiles. It reads each settled file once, however many units include it.
pub struct Inspector<'a> {
    package: &'a Package,
    read: Mutex<HashMap<String, (Input, Vec<String>)>>,
}

impl<'a> Inspector<'a> {
    pub fn new(package: &'a Package) -> Self {
        Self {
            package,
            read: Mutex::default(),
        }
    }

    /// The description of a compile that began at `start` and read `names`, and whether all of them
    /// stayed as they were while it ran.
    pub fn describe(
        &self,
        names: Vec<String>,
        path: &IncludePath,
        start: SystemTime,
    ) -> (Description, bool) {
        let mut description = Description::default();
        let mut all_probes = BTreeSet::new();
        let mut settled = true;
        for name in names {
            let (input, probes, is_settled) = self.input(name, start);
            description.inputs.push(input);
            all_probes.extend(probes);
            settled &= is_settled;
        }
        description.probes = all_probes.into_iter().collect();
        let mut survey = Survey::new(self.package, path.clone());
        description.namesakes = survey.namesakes(&description);
        let is_new = |name: &String| {
            fs::symlink_metadata(self.package.locate(name))
                .is_ok_and(|it| changed_since(&it, start))
        };
        settled &= !survey
            .exists
            .iter()
            .any(|(name, kind)| *kind == Found::File && is_new(name));
        (description, settled)
    }

    fn input(&self, name: String, start: SystemTime) -> (Input, Vec<String>, bool) {
        let path = self.package.locate(&name);
        let Some(before) = fs::metadata(&path).ok().filter(Metadata::is_file) else {
            // It may have been removed just now.
            let folder = path.parent().and_then(|it| fs::metadata(it).ok());
            let settled = !folder.is_some_and(|it| changed_since(&it, start));
            return (
                Input {
                    name,
                    digest: 0,
                    stat: ABSENT.to_owned(),
                },
                Vec::new(),
                settled,
            );
        };
        let mut settled = !changed_since(&before, start);
        if let Some((input, probes)) = lock(&self.read)
            .get(&name)
            .filter(|(it, _)| it.stat == stat(&before))
        {
            return (input.clone(), probes.clone(), settled);
        }
        let bytes = fs::read(&path);
        settled &=
            bytes.is_ok() && fs::metadata(&path).is_ok_and(|after| !changed_since(&after, start));
        let bytes = bytes.unwrap_or_default();
        let (input, probes) = (
            Input {
                name,
                digest: digest(&bytes),
                stat: stat(&before),
            },
            probes(&bytes),
        );
        if settled {
            lock(&self.read).insert(input.name.clone(), (input.clone(), probes.clone()));
        }
        (input, probes, settled)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nothing,
    File,
    Folder,
}

/// The files as they are at one moment, for one include path. It asks about each only once.
pub struct Survey<'a> {
    package: &'a Package,
    pub path: IncludePath,
    /// By portable name, with a slash at the end.
    user: Vec<String>,
    system: Vec<String>,
    /// Each file's `stat`, and its digest if that was needed.
    files: HashMap<String, (String, Option<Digest>)>,
    exists: HashMap<String, Found>,
    /// For each set of folders, what each header adds to the sum of namesakes.
    sums: HashMap<Vec<String>, HashMap<String, Digest>>,
}

impl<'a> Survey<'a> {
    pub fn new(package: &'a Package, path: IncludePath) -> Self {
        // A compiler may report a system header by its real path.
        let system = path
            .system
            .iter()
            .flat_map(|it| [it.clone(), files::real(it)]);
        let system: BTreeSet<String> = system.map(|it| prefix(&package.portable(&it))).collect();
        Self {
            package,
            user: path
                .user
                .iter()
                .map(|it| prefix(&package.portable(it)))
                .collect(),
            system: system.into_iter().collect(),
            path,
            files: HashMap::new(),
            exists: HashMap::new(),
            sums: HashMap::new(),
        }
    }

    pub fn is_current(&mut self, description: &Description) -> bool {
        description.inputs.iter().all(|it| self.is_unchanged(it))
            && self.namesakes(description) == description.namesakes
    }

    pub fn is_unchanged(&mut self, input: &Input) -> bool {
        if !self.files.contains_key(&input.name) {
            let metadata = fs::metadata(self.package.locate(&input.name))
                .ok()
                .filter(Metadata::is_file);
            self.files.insert(
                input.name.clone(),
                (metadata.map_or(ABSENT.to_owned(), |it| stat(&it)), None),
            );
        }
        let Some((stat, known)) = self.files.get_mut(&input.name) else {
            return false;
        };
        if *stat != input.stat && known.is_none() {
            *known = fs::read(self.package.locate(&input.name))
                .ok()
                .map(|bytes| digest(&bytes));
        }
        *stat == input.stat || *known == Some(input.digest)
    }

    /// The user's folders: those on the path, and those of their files, where `#include "x"` looks first.
    fn user_folders(&self, description: &Description) -> BTreeSet<String> {
        let is_system = |name: &&str| self.system.iter().any(|it| name.starts_with(it.as_str()));
        let own = description
            .inputs
            .iter()
            .map(|it| it.name.as_str())
            .filter(|it| !is_system(it));
        let folders = own.map(|name| {
            name[..name.rfind(std::path::is_separator).map_or(0, |at| at + 1)].to_owned()
        });
        folders.chain(self.user.iter().cloned()).collect()
    }

    fn namesakes(&mut self, description: &Description) -> Digest {
        let folders: Vec<String> = self
            .user_folders(description)
            .into_iter()
            .chain(self.system.iter().cloned())
            .collect();
        let mut sums = self.sums.remove(&folders).unwrap_or_default();
        let mut total: Digest = 0;
        for header in description
            .inputs
            .iter()
            .map(|it| &it.name)
            .chain(&description.probes)
        {
            let sum = sums.get(header).copied().unwrap_or_else(|| {
                let sum = self.namesakes_of(header, &folders);
                sums.insert(header.clone(), sum);
                sum
            });
            total = total.wrapping_add(sum);
        }
        self.sums.insert(folders, sums);
        total
    }

    fn namesakes_of(&mut self, header: &str, folders: &[String]) -> Digest {
        let below = folders
            .iter()
            .filter_map(|folder| header.strip_prefix(folder.as_str()));
        let is_relative = |name: &&str| !name.starts_with('<') && Path::new(name).is_relative();
        let names: BTreeSet<&str> = below.chain([header]).filter(is_relative).collect();
        let mut sum: Digest = 0;
        for name in names {
            // Most names fail at their first part, which many of them share.
            let first = name.split(std::path::is_separator).next().unwrap_or(name);
            for folder in folders {
                if self.look(format!("{folder}{first}")) == Found::Nothing {
                    continue;
                }
                let candidate = format!("{folder}{name}");
                if candidate != header && self.look(candidate.clone()) == Found::File {
                    sum = sum.wrapping_add(digest(candidate.as_bytes()));
                }
            }
        }
        sum
    }

    fn look(&mut self, name: String) -> Found {
        *self.exists.entry(name).or_insert_with_key(|name| {
            match fs::metadata(self.package.locate(name)) {
                Ok(metadata) if metadata.is_dir() => Found::Folder,
                Ok(_) => Found::File,
                Err(_) => Found::Nothing,
            }
        })
    }

    /// Asks Cargo to run the script again when anything in these descriptions changes.
    pub fn watch<'d>(&mut self, env: &Env, descriptions: impl Iterator<Item = &'d Description>) {
        let (mut folders, mut inputs) = (BTreeSet::new(), HashMap::new());
        for description in descriptions {
            self.namesakes(description);
            folders.extend(self.user_folders(description));
            inputs.extend(
                description
                    .inputs
                    .iter()
                    .map(|it| (&it.name, it.stat == ABSENT)),
            );
        }
        for (name, is_absent) in inputs {
            let path = self.package.locate(name);
            env.watch(if is_absent {
                Watch::Absent(path)
            } else {
                Watch::File(path)
            });
        }
        for folder in folders {
            env.watch(Watch::Headers(self.package.locate(&folder)));
        }
        let in_system = |name: &str| self.system.iter().any(|it| name.starts_with(it.as_str()));
        for (name, _) in self
            .exists
            .iter()
            .filter(|(name, kind)| **kind == Found::Nothing && !in_system(name))
        {
            env.watch(Watch::Absent(self.package.locate(name)));
        }
    }
}

/// A folder's portable name as it starts the names of its files.
fn prefix(folder: &str) -> String {
    match folder {
        "." => String::new(),
        _ if folder.ends_with(std::path::is_separator) => folder.to_owned(),
        _ => format!("{folder}{}", std::path::MAIN_SEPARATOR),
    }
}
