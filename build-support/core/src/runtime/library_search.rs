//! Finding the file of one of CUDA's libraries by its name.

use std::path::{Path, PathBuf};

use super::library;
use crate::formats::flags::words;
use crate::loader::Root;
use crate::model::libraries::{self, DRIVER, base_name};
use crate::model::{Library, LibraryOrigin, NoLibrary, Platform, Toolkit};
use crate::python;
use crate::system::{Env, files};
use crate::toolkit::fetched_libraries;

/// The variables whose flags reach the linker when nvcc links. Nix's compiler wrappers add the last
/// three, and nixpkgs keeps each of CUDA's libraries in a folder that only they name.
const LINK_FLAG_VARIABLES: [&str; 5] = [
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NIX_LDFLAGS_BEFORE",
    "NIX_CFLAGS_LINK",
    "NIX_LDFLAGS",
];

/// The places in which a build looks for libraries.
pub struct LibrarySearch<'a> {
    pub env: &'a Env,
    pub platform: &'a Platform,
    pub toolkit: &'a Toolkit,
    /// The folders around the runtime that the build is tied to. The host will have loaded the
    /// libraries that are there, so they are preferred.
    pub beside_runtime: &'a [PathBuf],
}

impl LibrarySearch<'_> {
    /// Looks beside the runtime, then in the toolkit and what was fetched for it, then in the fallback folders.
    ///
    /// Like a linker, this skips files for another architecture. If it finds nothing else, it
    /// returns the first of those so that the mismatch can be reported.
    pub fn find(&self, name: &str, shared: bool) -> Result<Library, NoLibrary> {
        let is_name_character = |c: char| c.is_ascii_alphanumeric() || "_-+".contains(c);
        if name.is_empty() || !name.chars().all(is_name_character) {
            return Err(NoLibrary::InvalidName);
        }
        let major = Some(self.toolkit.release.major());
        let (mut searched, mut for_another_machine) = (Vec::new(), None);
        // This is lazy, so that the variables it reads count as inputs only if the search gets that
        // far.
        let fallback_folders = std::iter::once_with(|| self.fallback_folders(name)).flatten();
        for (folder, origin) in self
            .preferred_folders(name)
            .into_iter()
            .chain(fallback_folders)
        {
            if let Some(path) = find_in(&folder, name, shared, self.platform, major) {
                let library = library::open(self.env, name, &path, origin)
                    .map_err(|error| NoLibrary::Unreadable(path, error))?;
                let wanted = self.platform.abi();
                if wanted.is_none_or(|wanted| library.abis.iter().all(|&abi| abi == wanted)) {
                    return Ok(library);
                }
                for_another_machine.get_or_insert(library);
            }
            searched.push(folder);
        }
        for_another_machine.ok_or_else(|| NoLibrary::NotFound {
            searched: files::existing_folders(searched),
        })
    }

    /// The folders beside the runtime and in the toolkit. For the driver, the toolkit's stubs come
    /// before its other folders.
    fn preferred_folders(&self, name: &str) -> Vec<(PathBuf, LibraryOrigin)> {
        let toolkit_folders = &self.toolkit.lib_dirs;
        let mut stubs = Vec::new();
        if name == DRIVER {
            stubs.extend(toolkit_folders.iter().map(|folder| folder.join("stubs")));
        }
        with_origin(self.beside_runtime.to_vec(), LibraryOrigin::BesideRuntime)
            .chain(with_origin(stubs, LibraryOrigin::ToolkitStub))
            .chain(with_origin(toolkit_folders.clone(), LibraryOrigin::Toolkit))
            .chain(self.fetched_folders(name, true))
            .collect()
    }

    /// The folders of the fetched package that has `name`. One that `is_of_toolkit` completes the
    /// toolkit. Any other, such as cuDNN, gives way to every copy that the user installed.
    fn fetched_folders(&self, name: &str, is_of_toolkit: bool) -> Vec<(PathBuf, LibraryOrigin)> {
        if !self.platform.is_cross()
            && let Some(package) = libraries::package_to_link(name)
            && package.is_separate() != is_of_toolkit
            && let Some(folder) = fetched_libraries::find(self.env, self.toolkit.release, package)
        {
            let folders = files::glob_all(&folder, &["lib/x64", "lib"]);
            return with_origin(folders, LibraryOrigin::Fetched).collect();
        }
        Vec::new()
    }

    /// The folders that may hold a library that the toolkit lacks.
    fn fallback_folders(&self, name: &str) -> Vec<(PathBuf, LibraryOrigin)> {
        let Self { env, platform, .. } = self;
        // Before CUDA 13, and always for cuDNN and NCCL, each library's wheel has a folder of its
        // own.
        let wheels = self
            .toolkit
            .wheel_folder()
            .map(wheel_library_folders)
            .unwrap_or_default();
        let mut places: Vec<_> = with_origin(wheels, LibraryOrigin::WheelBesideToolkit).collect();

        let variable = if platform.is_windows() {
            "LIB"
        } else {
            "LIBRARY_PATH"
        };
        places.extend(with_origin(
            env.folders(variable),
            LibraryOrigin::SearchPath(variable),
        ));

        for variable in LINK_FLAG_VARIABLES {
            let flags = env.raw(variable).unwrap_or_default().to_string_lossy();
            for folder in library_folders(&flags) {
                let folder = env.cwd().join(folder);
                if name == DRIVER {
                    places.push((folder.join("stubs"), LibraryOrigin::SearchPath(variable)));
                }
                places.push((folder, LibraryOrigin::SearchPath(variable)));
            }
        }

        for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
            if let Some(prefix) = env
                .setting(variable)
                .map(|setting| env.path(&setting.value))
            {
                let mut folders = vec![prefix.join("lib"), prefix.join("Library/lib")];
                for site in python::sites_below(&Root::of_machine(env), &prefix) {
                    folders.extend(wheel_library_folders(&site.join("nvidia")));
                }
                places.extend(with_origin(folders, LibraryOrigin::Environment(variable)));
            }
        }

        let multiarch = format!("usr/lib/{}", platform.gnu_triple());
        let system = [
            &multiarch,
            "usr/lib64",
            "usr/lib/wsl/lib",
            "run/opengl-driver/lib",
            "usr/local/lib64",
            "usr/local/lib",
        ];
        places.extend(system.map(|place| (env.system(place), LibraryOrigin::System)));
        places.extend(self.fetched_folders(name, false));
        places
    }
}

/// The folders that link flags name, as in `-L/a -L /b -Wl,-L,/c --library-path=/d,/e`.
fn library_folders(flags: &str) -> Vec<String> {
    let mut folders = Vec::new();
    let mut is_value = false;
    for word in words(flags) {
        for part in word.split(',') {
            let value = part
                .strip_prefix("-L")
                .or(part.strip_prefix("--library-path"));
            is_value = value.is_some() || (is_value && !part.starts_with('-'));
            let folder = value.unwrap_or(part).trim_start_matches('=');
            if is_value && !folder.is_empty() {
                folders.push(folder.to_owned());
            }
        }
    }
    folders
}

fn with_origin(
    folders: Vec<PathBuf>,
    origin: LibraryOrigin,
) -> impl Iterator<Item = (PathBuf, LibraryOrigin)> {
    folders
        .into_iter()
        .map(move |folder| (folder, origin.clone()))
}

/// The file for the library `name` in `folder`. Among several sonames it prefers the one for the
/// major version `major`, and otherwise takes the newest.
pub fn find_in(
    folder: &Path,
    name: &str,
    shared: bool,
    platform: &Platform,
    major: Option<u32>,
) -> Option<PathBuf> {
    let base = base_name(name);
    let patterns = match (platform.is_windows(), shared) {
        (true, true) => vec![format!("{name}.lib")],
        (true, false) => vec![format!("{base}_static.lib"), format!("{name}.lib")],
        (false, false) => vec![format!("lib{base}_static.a"), format!("lib{name}.a")],
        // Wheels have no plain `.so`, and some put a hash in the name.
        (false, true) => (major
            .map(|major| format!("lib{name}.so.{major}"))
            .into_iter())
        .chain([".so", ".so.*", "-*.so*", ".*.so*"].map(|end| format!("lib{name}{end}")))
        .collect(),
    };
    patterns.iter().find_map(|pattern| {
        let mut found = files::glob(folder, pattern);
        files::sort_newest_first(&mut found);
        found.into_iter().find(|path| path.is_file())
    })
}

/// The folders that may hold libraries, given a folder that the user named: a toolkit, a prefix,
/// `site-packages`, or the library folder itself.
pub fn folders_of(folder: &Path, platform: &Platform) -> Vec<PathBuf> {
    let mut found = vec![folder.to_owned()];
    for target in platform.toolkit_targets() {
        found.extend(files::glob(folder, &format!("targets/{target}/lib")));
    }
    let layouts = [
        "lib64",
        "lib/x64",
        "lib",
        "nvidia/cu*/lib/x64",
        "nvidia/cu*/lib",
    ];
    found.extend(files::glob_all(folder, &layouts));
    found
}

/// The library folders of the wheels in an `nvidia` folder of `site-packages`.
fn wheel_library_folders(nvidia: &Path) -> Vec<PathBuf> {
    files::glob_all(nvidia, &["*/lib/x64", "*/lib"])
}

/// The folder of `runtime` and, if it comes from a wheel, the library folders of NVIDIA's other
/// wheels in the same environment.
pub fn folders_beside(runtime: &Path) -> Vec<PathBuf> {
    let folder = files::real(runtime.parent().unwrap_or(runtime));
    let nvidia = folder
        .ancestors()
        .take(4)
        .find(|ancestor| ancestor.ends_with("nvidia"));
    let wheels = nvidia.map(wheel_library_folders).unwrap_or_default();
    files::existing_folders([folder].into_iter().chain(wheels))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn library_folders_are_found_in_every_flag_spelling() {
        let flags = "-rpath /x -L/a -lm -L '/b b' -Wl,-L,/c,-rpath,/y --library-path=/d,/e";
        assert_eq!(library_folders(flags), ["/a", "/b b", "/c", "/d", "/e"]);
    }
}
