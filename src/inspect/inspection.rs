//! Collecting the facts that `inspect` shows about each file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;

use super::kernels::{self, KernelListing};
use crate::formats::contents::{Contents, Form};
use crate::formats::device::{Compression, Kind, Unpacker};
use crate::gate::cannot_check;
use crate::gate::inputs::{InputFile, InputFiles};
use cudalock_core::formats::cudart;
use cudalock_core::formats::elf::Dynamic;
use cudalock_core::formats::stamp::Stamp;
use cudalock_core::formats::symbols::LinkSymbols;
use cudalock_core::loader::{Image, Root};
use cudalock_core::model::driver_symbols::release_needed;
use cudalock_core::model::{Capability, Cpu, Finding, Fit, Release, Targets};
use cudalock_core::rules::driver::{ModuleFacts, oldest_driver};
use cudalock_core::system::Env;

pub struct Inspection {
    pub path: PathBuf,
    /// Whether the user named the file itself, and not a folder or wheel that contains it.
    pub is_named: bool,
    /// The kind of file, such as "shared library".
    pub kind: &'static str,
    pub cpu: Option<Cpu>,
    pub dynamic: Option<Dynamic>,
    pub nvcc: BTreeSet<Release>,
    /// The runtime that the file is or contains.
    pub cudart: Option<Release>,
    /// The release that introduced the newest of the driver's functions that it imports.
    pub driver_functions: Option<Release>,
    pub targets: Targets,
    /// The targets of the machine code that the file embeds as data and loads by itself.
    pub spare_targets: Targets,
    pub stamps: Vec<Stamp>,
    /// Each fatbin, cubin or PTX module that is not blank.
    pub modules: Vec<ModuleFacts>,
    /// Entries that are neither machine code nor PTX, counted by kind.
    pub other_entries: BTreeMap<String, usize>,
    /// Every entry, if `--entries` was given.
    pub entries: Vec<ListedEntry>,
    /// The code of each target, if `--kernels` was given.
    pub kernels: KernelListing,
}

/// The listings that take long, and so are made only on request.
#[derive(Clone, Copy, clap::Args)]
pub struct Listings {
    /// List every entry of every fatbin too, which unpacks the start of each
    #[arg(long)]
    pub entries: bool,

    /// List each kernel's registers, shared memory and stack too, and the bytes of each target
    #[arg(long)]
    pub kernels: bool,
}

/// One row of the `--entries` listing.
pub struct ListedEntry {
    /// The number of the entry's module, counted from 1.
    pub module: usize,
    pub kind: String,
    pub target: String,
    pub release: Option<Release>,
    pub compression: &'static str,
    pub size: usize,
}

/// How well a file's modules cover one GPU.
pub struct GpuCoverage {
    /// The code that the driver would pick, if it could choose among all the file's modules.
    pub best: Option<Fit>,
    /// How many modules have no code that runs on the GPU.
    pub modules_without_code: usize,
}

impl Inspection {
    pub fn coverage(&self, gpu: Capability) -> GpuCoverage {
        let nvcc = self.nvcc.last().copied();
        GpuCoverage {
            best: self.targets.fit_built_by(nvcc, gpu),
            modules_without_code: self
                .modules
                .iter()
                .filter(|module| module.targets.fit_built_by(nvcc, gpu).is_none())
                .count(),
        }
    }

    /// The branch of the oldest driver that runs the file, where that is known.
    pub fn min_driver(&self) -> Option<u32> {
        let needed = self.dynamic.iter().flat_map(|dynamic| &dynamic.needed);
        let shared_runtime = needed
            .filter_map(|name| cudart::release_in_name(name))
            .max();
        // PTX that a program loads by itself needs only a driver that reads its version.
        let has_release = !self.targets.sass.is_empty() || !self.stamps.is_empty();
        let compiler = if has_release {
            self.nvcc.last().copied()
        } else {
            None
        };
        oldest_driver(
            self.cudart.max(shared_runtime).or(compiler),
            &self.modules,
            self.driver_functions,
        )
    }

    pub fn has_cuda(&self) -> bool {
        !self.targets.is_empty() || !self.nvcc.is_empty() || self.cudart.is_some()
    }
}

/// Reads the files at `paths`. Also returns a finding for each file that could not be read.
pub fn inspect(
    env: &Env,
    paths: &[PathBuf],
    listings: Listings,
) -> (Vec<Inspection>, Vec<Finding>) {
    let mut root = Root::of_machine(env);
    let inputs = InputFiles::gather(&mut root, paths, &[]);
    let (mut inspections, mut refusals) = (Vec::new(), inputs.refusals.clone());
    for input in &inputs.files {
        match inspect_one(&root, input, listings, &mut refusals) {
            Ok(inspection) => inspections.push(inspection),
            Err(reason) => refusals.push(cannot_check(&input.path, reason)),
        }
    }
    (inspections, refusals)
}

fn inspect_one(
    root: &Root,
    input: &InputFile,
    listings: Listings,
    refusals: &mut Vec<Finding>,
) -> Result<Inspection> {
    let bytes = root.open(&input.path)?;
    let contents = Contents::read(&bytes, input.form)?;
    let mut inspection = Inspection {
        path: input.path.clone(),
        is_named: input.is_named,
        kind: "GPU code",
        cpu: None,
        dynamic: None,
        nvcc: contents.stamps.iter().map(|stamp| stamp.nvcc).collect(),
        cudart: None,
        driver_functions: None,
        targets: Targets::default(),
        spare_targets: Targets::default(),
        stamps: contents.stamps.clone(),
        modules: Vec::new(),
        other_entries: BTreeMap::new(),
        entries: Vec::new(),
        kernels: KernelListing::new(),
    };
    inspection.add_device_code(&contents, Unpacker::for_file(bytes.len()), listings.entries);
    if listings.kernels {
        let is_spare = contents.spare_module_filter();
        let modules = (1..)
            .zip(&contents.modules)
            .filter(|(_, module)| !is_spare(module));
        let entries = modules
            .flat_map(|(number, module)| module.entries.iter().map(move |entry| (number, entry)));
        let (listing, errors) = kernels::list(entries, Unpacker::for_whole_file(bytes.len()));
        inspection.kernels = listing;
        refusals.extend(errors.first().map(|error| {
            let count = format!("cubins whose kernels are not listed: {}", errors.len());
            cannot_check(&input.path, error).note(count)
        }));
    }
    match input.form {
        Form::Linked(cpu) => {
            let dynamic = Dynamic::parse(&bytes)?;
            inspection.kind = if dynamic.is_program {
                "program"
            } else {
                "shared library"
            };
            inspection.cpu = Some(cpu);
            inspection.dynamic = Some(dynamic.clone());
            let real_path = input.real_path.clone();
            let image = Image {
                real_path,
                bytes,
                dynamic,
            };
            inspection.cudart = image.runtime_release();
            let imports = image.symbols().imports()?.into_iter();
            let required = imports.filter(|import| !import.is_weak);
            let names = required.filter_map(|import| str::from_utf8(import.name).ok());
            inspection.driver_functions = release_needed(&Vec::from_iter(names));
        }
        Form::Object(cpu) => {
            (inspection.kind, inspection.cpu) = ("object", Some(cpu));
            inspection.cudart = cudart::contained(&bytes);
            inspection.driver_functions = driver_functions_of_unlinked(&bytes);
        }
        Form::Archive => {
            inspection.kind = "archive";
            let objects = crate::formats::contents::objects_in(&bytes)?;
            inspection.cudart = objects
                .iter()
                .find_map(|(_, object)| cudart::contained(object));
            inspection.driver_functions = driver_functions_of_unlinked(&bytes);
        }
        Form::DeviceCode | Form::Wheel => {}
    }
    Ok(inspection)
}

/// An archive may have members that are no objects. It is still described, without this.
fn driver_functions_of_unlinked(bytes: &[u8]) -> Option<Release> {
    let symbols = LinkSymbols::read(bytes).ok()?;
    let imports = symbols.needed.difference(&symbols.defined);
    release_needed(&Vec::from_iter(imports.map(String::as_str)))
}

impl Inspection {
    fn add_device_code(&mut self, contents: &Contents, mut unpacker: Unpacker, with_entries: bool) {
        let is_spare = contents.spare_module_filter();
        for (index, module) in contents.modules.iter().enumerate() {
            let targets = module.targets();
            if is_spare(module) {
                self.spare_targets.extend(&targets);
                continue;
            }
            self.nvcc.extend(module.release(&mut unpacker));
            self.targets.extend(&targets);
            if !targets.is_empty() && !module.is_blank(&mut unpacker) {
                self.modules.push(module.facts());
            }
            for entry in &module.entries {
                let (kind, target) = match entry.kind {
                    Kind::Sass => ("sass".to_owned(), entry.arch.sm()),
                    Kind::Ptx(..) => ("ptx".to_owned(), entry.arch.compute()),
                    Kind::LtoIr => ("lto-ir".to_owned(), entry.arch.compute()),
                    Kind::Unfamiliar(kind) => (format!("unfamiliar-{kind}"), entry.arch.compute()),
                };
                if !matches!(entry.kind, Kind::Sass | Kind::Ptx(..)) {
                    *self.other_entries.entry(kind.clone()).or_default() += 1;
                }
                if with_entries {
                    self.entries.push(ListedEntry {
                        module: index + 1,
                        kind,
                        target,
                        release: unpacker.release(entry),
                        compression: match entry.compression {
                            Compression::None => "none",
                            Compression::Lz4 => "lz4",
                            Compression::Zstd => "zstd",
                            Compression::Unfamiliar => "unfamiliar",
                        },
                        size: entry.unpacked_size,
                    });
                }
            }
        }
    }
}
