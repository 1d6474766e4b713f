//! The files of PTX, cubin and fatbin modules in `OUT_DIR`, and the Rust that goes with them.

mod items;
mod list;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cudalock_core::compile::{Module, OutputKind, Source};
use cudalock_core::model::{Code, Finding, Package, Setting, Suffix};
use cudalock_core::system::{Env, Watch, files};

use crate::identifiers;
use items::Embedded;

/// `roi_align` for `roi_align.cu`, and `roi_align_f16` for its variant `f16`.
fn stem(source: &Source) -> String {
    let stem = source.path.file_stem().unwrap_or_default().display();
    match &source.variant {
        Some(variant) => format!("{stem}_{variant}"),
        None => stem.to_string(),
    }
}

/// The modules of one `compile_*` call.
pub struct ModuleSet<'a> {
    package: &'a Package,
    name: &'a str,
    kind: OutputKind,
    sources: &'a [Source],
    /// The name of each source's constant.
    constants: Vec<String>,
}

impl<'a> ModuleSet<'a> {
    /// Refuses sources whose names clash.
    pub fn new(
        package: &'a Package,
        name: &'a str,
        kind: OutputKind,
        sources: &'a [Source],
    ) -> Result<Self, Finding> {
        let mut taken = BTreeMap::default();
        let mut constants = Vec::new();
        for source in sources {
            let constant = identifiers::constant(&stem(source));
            let label = source.label(source.path.display());
            if let Some(other) = taken.insert(constant.clone(), label.clone()) {
                let message =
                    format!("{other} and {label} would both be the constant `{constant}`");
                return Err(Finding::error(Code::InvalidSetting, message)
                    .help("rename one, or compile them under two names"));
            }
            constants.push(constant);
        }
        Ok(Self {
            package,
            name,
            kind,
            sources,
            constants,
        })
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.package.out_dir.join(format!("{}{ending}", self.name))
    }

    /// Empty modules, which let the crate compile where nothing will run. Their kernels are those of the
    /// `shipped` list, or else of the last build in this folder that compiled them.
    pub fn placeholders(&self, env: &Env, shipped: Option<&Path>) -> Result<Vec<Module>, Finding> {
        let read = |path: PathBuf| list::decode(&fs::read_to_string(path)?);
        let listed = match shipped {
            Some(given) => {
                let path = self.package.folder.join(given);
                env.watch(Watch::File(path.clone()));
                read(path).map_err(|reason| {
                    Setting::of_call("kernel_list", given.to_string_lossy())
                        .refuse(Code::InvalidSetting, reason)
                        .help(format!(
                            "copy `$OUT_DIR/{}/kernels.txt` there from a build with a toolkit",
                            self.name
                        ))
                })?
            }
            None => read(self.path("/kernels.txt")).unwrap_or_default(),
        };
        let mut modules = Vec::from_iter(self.constants.iter().map(|_| Module::default()));
        for (constant, kernel) in listed {
            if let Some(index) = self.constants.iter().position(|own| *own == constant) {
                modules[index].kernels.push(kernel);
            }
        }
        Ok(modules)
    }

    /// Writes the module of each source, and the Rust files. Gives the path of each source's first file.
    pub fn write(&self, modules: &[Module]) -> Result<Vec<PathBuf>> {
        let (name, extension, folder) = (self.name, self.kind.extension(), self.path(""));
        let save = |path: &Path, bytes: &[u8]| {
            let parent = path.parent().unwrap_or(path);
            let written = fs::create_dir_all(parent).and_then(|()| fs::write(path, bytes));
            written.with_context(|| format!("cannot write {}", path.display()))
        };
        // A module whose source is gone must not be found by a stale `include_str!`.
        for old in ["", "sm_*/"]
            .map(|within| files::glob(&folder, &format!("{within}*.{extension}")))
            .concat()
        {
            let _ = fs::remove_file(old);
        }
        let (mut embedded, mut paths) = (Vec::new(), Vec::new());
        for ((source, constant), module) in self.sources.iter().zip(&self.constants).zip(modules) {
            let file_name = format!("{}.{extension}", stem(source));
            let lowest = module.files.first();
            paths.push(folder.join(&file_name));
            save(
                &folder.join(&file_name),
                lowest.map_or(&[], |file| &file.bytes),
            )?;
            let mut files = vec![(
                format!("{name}/{file_name}"),
                lowest.map(|file| file.target),
            )];
            for file in module.files.iter().skip(1) {
                let path = format!("{name}/{}/{file_name}", file.target.sm());
                save(&self.package.out_dir.join(&path), &file.bytes)?;
                files.push((path, Some(file.target)));
            }
            embedded.push(Embedded {
                constant: constant.clone(),
                label: source.label(self.package.portable(&source.path)),
                files,
                kernels: &module.kernels,
            });
        }
        let mut rust = [const { String::new() }; 3];
        items::constants(&mut rust[0], self.kind, &embedded)?;
        items::kernels(&mut rust[1], self.kind, &embedded)?;
        items::cudarc(&mut rust[2], name, &embedded)?;
        for (ending, rust) in [".rs", "/kernels.rs", "/cudarc.rs"].into_iter().zip(rust) {
            save(&self.path(ending), rust.as_bytes())?;
        }
        if modules.iter().any(|module| !module.files.is_empty()) {
            save(
                &self.path("/kernels.txt"),
                list::encode(&embedded).as_bytes(),
            )?;
        }
        Ok(paths)
    }

    /// What a later `check` is to judge, of the `paths` that [`write`](Self::write) gave: the files that every
    /// GPU needs. If there are none it is their folder, in which `check` expects files for other GPUs.
    pub fn to_check(&self, modules: &[Module], paths: &[PathBuf]) -> Vec<PathBuf> {
        let mut needed = Vec::new();
        for ((source, module), path) in self.sources.iter().zip(modules).zip(paths) {
            let is_one_of_several =
                module.files.len() > 1 && module.files[0].target.suffix != Suffix::None;
            if source.conditions.is_empty() && !is_one_of_several {
                needed.push(path.clone());
            }
        }
        if needed.is_empty() && !paths.is_empty() {
            needed.push(self.path(""));
        }
        needed
    }
}
