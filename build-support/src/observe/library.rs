//! CUDA's libraries as a linker meets them: finding one by name, and reading what it offers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::file::Bytes;
use super::loader::Image;
use super::toolkit::{API_HEADER, Part};
use super::{Env, Platform, Watch, dll, files};
use crate::model::Release;
use crate::read::symbols::{self, Abi, Symbols};
use crate::read::{cudart, elf, windows};

pub const RUNTIME: &str = "cudart";
pub const DRIVER: &str = "cuda";

/// The other libraries that cudalock knows by name. Any that it does not can still be linked.
pub const KNOWN: [&str; 12] = [
    DRIVER,
    "cublas",
    "cublasLt",
    "curand",
    "cufft",
    "cusparse",
    "cusolver",
    "nvrtc",
    "nvJitLink",
    "nvjpeg",
    "cudnn",
    "nccl",
];

#[derive(Clone, Debug)]
pub struct Library {
    /// As for `-l`: `cudart`, `cublas`.
    pub name: String,
    pub path: PathBuf,
    /// Such as "found through `LD_LIBRARY_PATH`".
    pub how: String,
    /// Whether the program will load it, rather than contain it.
    pub shared: bool,
    /// On Windows, the name of the DLL.
    pub soname: Option<String>,
    /// The file to load, if it is at hand: on Windows a DLL, and elsewhere the library itself.
    pub loadable: Option<PathBuf>,
    pub needed: Vec<String>,
    pub abi: Option<Abi>,
    pub exports: BTreeSet<String>,
    /// Only for a runtime, and only if its bytes tell.
    pub release: Option<Release>,
}

impl Library {
    /// Reads the file. An error completes a sentence about it.
    pub fn open(env: &Env, name: &str, path: &Path, how: String) -> Result<Self> {
        env.watch(Watch::Tool(path.to_owned()));
        let bytes = Bytes::open(path).context("cannot be read")?;
        let mut library = Self {
            name: name.to_owned(),
            path: path.to_owned(),
            how,
            shared: true,
            soname: None,
            loadable: Some(path.to_owned()),
            needed: Vec::new(),
            abi: symbols::abi_of(&bytes),
            exports: BTreeSet::new(),
            release: None,
        };
        if symbols::is_archive(&bytes) {
            library
                .read_archive(&bytes)
                .context("is a damaged archive")?;
        } else if bytes.starts_with(elf::MAGIC) {
            library
                .read_shared(bytes)
                .context("is not a whole shared library")?;
        } else if windows::image_header(&bytes).is_some() {
            library.exports = windows::exports(&bytes).context("is not a whole 64-bit DLL")?;
            library.release = windows::runtime_release(&bytes).filter(|_| name == RUNTIME);
        } else {
            bail!("is not a library");
        }
        let registers_kernels = library.exports.contains("__cudaRegisterFatBinary");
        if name == RUNTIME
            && !registers_kernels
            && !library.exports.contains("cudaRuntimeGetVersion")
        {
            bail!("is a library, but not a CUDA runtime (libcudart)");
        }
        Ok(library)
    }

    fn read_archive(&mut self, bytes: &[u8]) -> Result<()> {
        let offered = Symbols::offered_by(bytes)?;
        (self.abi, self.exports) = (offered.abi, offered.defined);
        // On Windows the way to a DLL is an archive too. From CUDA 13 on, `cudart.lib` and `cuda.lib`
        // are not: they hold code, which opens a DLL of the driver's once the program runs.
        let is_windows = self.is_for_windows();
        self.soname = is_windows.then(|| windows::imported_dll(bytes)).flatten();
        self.shared = self.soname.is_some();
        self.loadable = self
            .soname
            .as_ref()
            .and_then(|it| dll::installed_with(&self.path, it));
        if self.name == RUNTIME && is_windows {
            self.release = windows::runtime_release(bytes).or_else(|| self.release_of_neighbours());
        } else if self.name == RUNTIME {
            self.release = cudart::release(bytes);
        }
        Ok(())
    }

    /// An import library holds nothing of the runtime. Its DLL tells, or else its headers.
    fn release_of_neighbours(&self) -> Option<Release> {
        let of_dll = || windows::runtime_release(&Bytes::open(self.loadable.as_ref()?).ok()?);
        let of_headers = || Part::headers(&self.header_folder()?.join(API_HEADER));
        of_dll().or_else(|| Some(of_headers()?.release))
    }

    fn read_shared(&mut self, bytes: Bytes) -> Result<()> {
        let image = Image {
            real_path: files::real(&self.path),
            dynamic: elf::Dynamic::parse(&bytes)?,
            bytes,
        };
        for name in image.symbols().exports() {
            self.exports.insert(name.to_owned());
        }
        if self.name == RUNTIME {
            self.release = image.runtime_release();
        }
        (self.soname, self.needed) = (image.dynamic.soname, image.dynamic.needed);
        Ok(())
    }

    /// The number in a soname such as `libcublas.so.12`.
    pub fn soname_major(&self) -> Option<u32> {
        crate::model::text::leading_number(self.soname.as_deref()?.split_once(".so.")?.1)
    }

    /// Whether this is a toolkit's link-time stand-in, which must never be loaded.
    pub fn is_stub(&self) -> bool {
        files::real(&self.path)
            .parent()
            .is_some_and(|folder| files::name(folder) == "stubs")
    }

    pub fn is_for_windows(&self) -> bool {
        self.abi.is_some_and(|abi| abi.windows)
    }

    /// Its name, less the ending that asks for the static one.
    pub fn base_name(&self) -> &str {
        self.name.trim_end_matches("_static")
    }

    /// The folder of the headers that were installed with it.
    pub fn header_folder(&self) -> Option<PathBuf> {
        let pattern = match self.base_name() {
            RUNTIME => API_HEADER.to_owned(),
            DRIVER => "cuda.h".to_owned(),
            name => format!("{name}*.h"),
        };
        let tops = self.path.ancestors().skip(2).take(2);
        tops.map(|top| top.join("include"))
            .find(|it| !files::glob(it, &pattern).is_empty())
    }

    /// A sentence that gives its release, its path and how it was chosen.
    pub fn evidence(&self) -> String {
        let release = self
            .release
            .map(|it| format!(" (CUDA {it})"))
            .unwrap_or_default();
        let what = if self.name == RUNTIME {
            "the runtime"
        } else {
            "the library"
        };
        format!("{what} is {}{release}, {}", self.path.display(), self.how)
    }
}

/// The file for `name` in `folder`. Of several sonames it takes that of `major`, or else the newest.
pub fn find_in(
    folder: &Path,
    name: &str,
    shared: bool,
    platform: &Platform,
    major: Option<u32>,
) -> Option<PathBuf> {
    let base = name.trim_end_matches("_static");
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

/// The folders in which a folder that the user names may keep its libraries.
pub fn folders_of(folder: &Path, platform: &Platform) -> Vec<PathBuf> {
    let mut found = vec![folder.to_owned()];
    for target in platform.toolkit_targets() {
        found.extend(files::glob(folder, &format!("targets/{target}/lib")));
    }
    let plain = [
        "lib64",
        "lib/x64",
        "lib",
        "nvidia/cu*/lib/x64",
        "nvidia/cu*/lib",
    ];
    found.extend(files::glob_all(folder, &plain));
    found
}

/// The library folders of the wheels in an `nvidia` folder of `site-packages`.
fn in_wheels(nvidia: &Path) -> Vec<PathBuf> {
    files::glob_all(nvidia, &["*/lib/x64", "*/lib"])
}

/// The folder of a runtime, and if that is a wheel's, those of the wheels that were installed with it.
pub fn neighbouring(runtime: &Path) -> Vec<PathBuf> {
    let folder = files::real(runtime.parent().unwrap_or(runtime));
    let nvidia = folder.ancestors().take(4).find(|it| it.ends_with("nvidia"));
    let wheels = nvidia.map(in_wheels).unwrap_or_default();
    files::existing_folders([folder].into_iter().chain(wheels))
}

/// Where libraries that a toolkit lacks may be, with words for each place.
pub fn elsewhere(env: &Env, platform: &Platform, toolkit_root: &Path) -> Vec<(PathBuf, String)> {
    let mut places = Vec::new();
    let mut add = |folders: Vec<PathBuf>, how: &str| {
        places.extend(folders.into_iter().map(|it| (it, how.to_owned())))
    };
    // Before 13, and for cuDNN and NCCL, each library is a wheel with a folder of its own.
    let wheels = toolkit_root
        .parent()
        .filter(|it| files::name(it) == "nvidia");
    add(
        wheels.map(in_wheels).unwrap_or_default(),
        "found in a wheel beside the toolkit",
    );
    let variable = if platform.is_windows() {
        "LIB"
    } else {
        "LIBRARY_PATH"
    };
    add(
        env.folders(variable),
        &format!("found through `{variable}`"),
    );
    for variable in ["VIRTUAL_ENV", "CONDA_PREFIX"] {
        if let Some(prefix) = env.setting(variable).map(|it| env.path(&it.value)) {
            let mut folders = vec![prefix.join("lib"), prefix.join("Library/lib")];
            let sites = [
                "lib/python3*/site-packages/nvidia",
                "Lib/site-packages/nvidia",
            ];
            for site in files::glob_all(&prefix, &sites) {
                folders.extend(in_wheels(&site));
            }
            add(folders, &format!("found in `{variable}`"));
        }
    }
    let system = [
        format!("usr/lib/{}", platform.gnu_triple()),
        "usr/lib64".into(),
        "usr/lib/wsl/lib".into(),
        "run/opengl-driver/lib".into(),
    ];
    add(
        system.map(|it| env.system(&it)).into(),
        "found among the system's libraries",
    );
    places
}
