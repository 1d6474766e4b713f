//! The remedies for a package, best first, with the commands of its environment's installer.
//!
//! No index is asked, so a remedy that names a release which is not installed is never certain.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cudalock_core::model::libraries::{cuda_major, package_of_file};
use cudalock_core::model::text::file_name;
use cudalock_core::model::{Driver, Invocation, Release, Remedy, Step, soname_major};
use cudalock_core::python;

use super::installer::Installer;
use super::package::{Package, Source};
use super::situation::Situation;
use super::torch_builds;

pub(super) struct Cures<'a> {
    pub(super) situation: &'a Situation<'a>,
    pub(super) installer: &'a Installer,
}

pub(super) fn remedy(purpose: &str, step: impl Into<Step>) -> Remedy {
    remedy_in_steps(purpose, vec![step.into()])
}

fn remedy_in_steps(purpose: &str, steps: Vec<Step>) -> Remedy {
    Remedy::new(format!("{purpose}: ")).with_steps(steps)
}

/// A remedy and its alternative, as far as there are any.
pub(super) fn either(first: Option<Remedy>, second: Option<Remedy>) -> Vec<Remedy> {
    match (first, second) {
        (Some(first), Some(second)) => vec![first, second.after("or ")],
        (first, second) => Vec::from_iter(first.or(second)),
    }
}

impl Cures<'_> {
    /// For a package that is broken in itself: a new build if it was compiled here, else a new release.
    pub(super) fn renew(&self, package: &Package) -> Option<Remedy> {
        Some(match package.source {
            Source::Built { .. } => remedy(
                "rebuild it for this environment",
                self.installer.rebuild(package)?,
            ),
            _ => remedy("try its newest release", self.installer.upgrade(package)?),
        })
    }

    /// Builds `package` from its source. Where that is not known, only the user knows the command.
    fn build(&self, purpose: &str, package: &Package) -> Remedy {
        match self.installer.rebuild(package) {
            Some(command) => remedy(purpose, command),
            None => Remedy::new(format!("{purpose}: "))
                .example(self.installer.within_toolkit(&Invocation::new("COMMAND"))),
        }
    }

    /// For a package that does not suit the installed torch. `is_torch_older` if that is known.
    pub(super) fn match_torch(&self, package: &Package, is_torch_older: bool) -> Vec<Remedy> {
        let (installer, name) = (self.installer, &package.name);
        let Some(torch) = self.situation.torch() else {
            let need = package.torch_requirement();
            let wanted = need.map_or("torch".to_owned(), ToString::to_string);
            return vec![remedy("install it", installer.pip_install().arg(wanted))];
        };
        match package.source {
            Source::Built { .. } => Vec::from_iter(self.renew(package)),
            Source::Conda => {
                let command = installer.conda("install").args([name, &torch.pinned()]);
                vec![remedy(
                    &format!("install the {name} for this torch"),
                    command,
                )]
            }
            Source::Unknown => vec![self.build("rebuild it for this torch", package)],
            Source::Index | Source::Wheel => self.match_wheel(package, torch, is_torch_older),
        }
    }

    /// Another release of a wheel for this torch, or another torch for this wheel, or else a build.
    fn match_wheel(&self, package: &Package, torch: &Package, is_torch_older: bool) -> Vec<Remedy> {
        let (name, need) = (package.name.as_str(), package.torch_requirement());
        let version = torch.version.as_deref();
        let companion = version.and_then(|version| torch_builds::companion(name, version));
        let is_ruled_out = need.is_some_and(|need| need.rules_out(version));
        let is_same_release = need.is_some_and(|need| need.pin().is_some()) && !is_ruled_out;
        // pip picks a release for this torch only by what each release declares.
        let is_guess = companion.is_none() && !is_ruled_out;

        let package_for_torch = if is_same_release {
            let pinned = package.pinned();
            let public = pinned.split('+').next().unwrap_or(name);
            let command = self.installer.pip_reinstall().arg(public);
            Some(remedy(
                "reinstall it from the index that torch came from",
                command,
            ))
        } else if is_guess && is_torch_older {
            None
        } else {
            let mut purpose = if is_guess {
                format!("try the newest {name}")
            } else {
                format!("install the {name} for this torch")
            };
            let wanted = companion.as_deref().unwrap_or(name);
            let mut command = self.installer.pip_install().args(["--upgrade", wanted]);
            if let Some(version) = version {
                // conda's build may have a longer version, such as `2.3.1.post300`.
                let ending = if self.has_conda_torch() { ".*" } else { "" };
                command = command.arg(format!("torch=={version}{ending}"));
                if let Some((_, build)) = version.split_once('+') {
                    purpose += &format!(", adding the `--index-url` of torch's {build} builds");
                }
            }
            Some(remedy(&purpose, command))
        };
        let torch_for_package = if self.has_conda_torch() {
            None
        } else if is_ruled_out && let Some(need) = need {
            let command = self.replace_torch(&need.to_string(), Some(package));
            Some(remedy("install a torch that it suits", command))
        } else if is_torch_older || (is_guess && !is_same_release) {
            Some(remedy(
                "try the newest torch",
                self.replace_torch("torch", Some(package)),
            ))
        } else {
            None
        };
        let mut remedies = either(package_for_torch, torch_for_package);
        if remedies.len() < 2 || is_guess {
            remedies.push(self.build("or build it from source", package));
        }
        remedies
    }

    fn has_conda_torch(&self) -> bool {
        let torch = self.situation.torch();
        torch.is_some_and(|torch| torch.source == Source::Conda)
    }

    /// The command that installs the torch `wanted`, with the releases of its dependents that suit it.
    fn replace_torch(&self, wanted: &str, kept: Option<&Package>) -> Invocation {
        let version = wanted.strip_prefix("torch==");
        let mut command = self.installer.pip_install().args(["--upgrade", wanted]);
        for &id in &self.situation.facts.built_on_torch {
            let package = &self.situation.inventory[id];
            let is_kept = kept.is_some_and(|kept| kept.name == package.name);
            if package.source == Source::Index && package.torch_requirement().is_some() && !is_kept
            {
                let companion =
                    version.and_then(|version| torch_builds::companion(&package.name, version));
                command = command.arg(companion.unwrap_or(package.name.clone()));
            }
        }
        command
    }

    /// For a torch that does not run on the fleet's driver or GPUs, or that has no CUDA at all.
    pub(super) fn torch_for_fleet(&self) -> Option<Remedy> {
        let fleet = self.situation.fleet.cloned().unwrap_or_default();
        let build = torch_builds::for_fleet(&fleet)?;
        let mut steps = Vec::new();
        if self.has_conda_torch() {
            let newest = match fleet.driver.as_ref().map(Driver::cuda) {
                Some(cuda) if cuda.same_family(build.cuda) => cuda,
                _ => Release::new(build.cuda.major(), 9),
            };
            let cuda = format!("cuda-version>={},<={newest}", build.cuda.major());
            steps.push(
                self.installer
                    .conda("install")
                    .args(["pytorch=*=cuda*", &cuda])
                    .into(),
            );
        } else {
            // pip takes a CPU-only build for the same release.
            if self.situation.facts.cuda.is_none() {
                steps.push(self.installer.pip_uninstall("torch").into());
            }
            steps.push(self.replace_torch(build.requirement, None).into());
        }
        let purpose = format!(
            "install a torch for CUDA {}, which runs there",
            build.cuda.family()
        );
        Some(remedy_in_steps(&purpose, steps))
    }

    /// For a package without torch that is for CUDA `major`, among libraries of another.
    pub(super) fn match_cuda(
        &self,
        package: &Package,
        major: u32,
        cuda: Release,
    ) -> Option<Remedy> {
        let (name, wanted) = (&package.name, cuda.major());
        let mut words = ["cuda", "cu"].into_iter();
        if package.source == Source::Index
            && let Some(word) = words.find(|word| name.contains(&format!("{word}{major}")))
        {
            let renamed = name.replace(&format!("{word}{major}"), &format!("{word}{wanted}"));
            let steps = vec![
                self.installer.pip_uninstall(name).into(),
                self.installer.pip_install().arg(renamed).into(),
            ];
            Some(remedy_in_steps(
                &format!("install its build for CUDA {wanted}"),
                steps,
            ))
        } else if matches!(package.source, Source::Built { .. }) || major < wanted {
            self.renew(package)
        } else {
            None
        }
    }

    /// The requirement for the wheel that has `library` for CUDA `major`, in the version that torch
    /// declares, by itself or through NVIDIA's `cuda-toolkit`.
    fn wheel_of(&self, library: &str, major: u32) -> Option<String> {
        let Situation {
            inventory, facts, ..
        } = self.situation;
        let row = package_of_file(library)?;
        let name = row.wheel(major);
        let declarers = [self.situation.torch(), inventory.named("cuda-toolkit")];
        let mut needs = declarers
            .iter()
            .flatten()
            .flat_map(|package| &package.requires);
        let declared = needs.find(|need| need.name == name);
        if let Some(need) = declared
            && library_suits(library, need.oldest())
        {
            return Some(need.to_string());
        }
        // Wheels of cuDNN and its like share their folder, so another would replace torch's own.
        if row.is_separate()
            && let Some(cuda) = facts.cuda
            && (declared.is_some() || cuda.major() != major)
        {
            return None;
        }
        Some(match (facts.cuda, soname_major(library)) {
            (Some(cuda), Some(number))
                if cuda.major() == major && number == major && !library.contains("sparse") =>
            {
                format!("{name}=={cuda}.*")
            }
            (_, Some(number)) if number > 1 => format!("{name}=={number}.*"),
            _ => name,
        })
    }

    /// Installs or repairs NVIDIA's `libraries` for CUDA `major`. torch finds them by itself, and
    /// with `must_lead` the loader is led to them.
    pub(super) fn install_libraries(
        &self,
        package: &Package,
        libraries: &[&str],
        major: u32,
        must_lead: bool,
    ) -> Option<Remedy> {
        let rows = Vec::from_iter(
            libraries
                .iter()
                .filter_map(|library| package_of_file(library)),
        );
        let inventory = self.situation.inventory;
        if package.source == Source::Conda {
            let mut wanted = Vec::new();
            for row in rows {
                let name = if major < 12 && !row.is_separate() {
                    "cudatoolkit"
                } else {
                    row.conda_name
                };
                wanted.push(
                    inventory
                        .named(name)
                        .map_or(name.to_owned(), Package::pinned),
                );
            }
            wanted.dedup();
            let command = self.installer.conda("install").arg("--force-reinstall");
            return Some(remedy("install what has them", command.args(wanted)));
        }
        let wheels = BTreeSet::from_iter(
            libraries
                .iter()
                .filter_map(|library| self.wheel_of(library, major)),
        );
        if wheels.is_empty() {
            return None;
        }
        // A library that is new here may need others that are not here either.
        let is_new = rows
            .iter()
            .any(|row| inventory.named(&row.wheel(major)).is_none());
        let command = if is_new && must_lead {
            self.installer.pip_install()
        } else {
            self.installer.pip_reinstall()
        };
        let mut steps = vec![command.args(wheels).into()];
        if must_lead {
            let site = inventory.site.as_ref()?;
            steps.push(self.lead_loader(rows.iter().map(|row| site.join(row.folder(major)))));
        }
        Some(remedy_in_steps(
            &format!("install NVIDIA's own build for CUDA {major}"),
            steps,
        ))
    }

    /// The step that puts `folders` first on the loader's path.
    pub(super) fn lead_loader(&self, folders: impl IntoIterator<Item = PathBuf>) -> Step {
        let inside = |folder: PathBuf| self.situation.root.inside(&folder);
        let folders = BTreeSet::from_iter(folders.into_iter().map(inside));
        Step::Prepend("LD_LIBRARY_PATH", Vec::from_iter(folders))
    }

    /// For a library that is older than `package` needs.
    pub(super) fn update_library(&self, package: &Package, library: &Path) -> Option<Remedy> {
        let Situation {
            root,
            inventory,
            facts,
            ..
        } = self.situation;
        let name = file_name(library);
        let owner = inventory.owner(root, library).map(|id| &inventory[id]);
        if owner.is_none() && python::site_of(library).is_none() {
            // It is from outside, so the environment's own copy has to come first.
            let mut copies = inventory
                .packages
                .iter()
                .flat_map(|package| &package.libraries);
            let (own, _) = copies.find(|(path, _)| file_name(path) == name && root.exists(path))?;
            let step = self.lead_loader([own.parent()?.to_owned()]);
            return Some(remedy(
                &format!("put this environment's own {name} first"),
                step,
            ));
        }
        if let Some(owner) = owner
            && (owner.source == Source::Conda || package_of_file(&name).is_none())
        {
            return Some(remedy(
                &format!("update {owner}"),
                self.installer.upgrade(owner)?,
            ));
        }
        let major = facts.cuda.map(Release::major).or(cuda_major(&name))?;
        let declared = self.wheel_of(&name, major)?;
        let is_as_declared = owner.is_some_and(|owner| declared == owner.pinned());
        let is_torch = self
            .situation
            .torch()
            .is_some_and(|torch| torch.name == package.name);
        if is_as_declared && !is_torch {
            let newest = package_of_file(&name)?.wheel(major);
            let command = self
                .installer
                .pip_install()
                .args(["--upgrade", "--no-deps", &newest]);
            return Some(remedy(
                &format!("update {name} beyond what torch declares"),
                command,
            ));
        }
        Some(remedy(
            &format!("update {name}"),
            self.installer.pip_reinstall().arg(declared),
        ))
    }
}

/// Whether a wheel of this version has `library`. The first number of most is that of the soname.
fn library_suits(library: &str, version: Option<Vec<u64>>) -> bool {
    let first = version.and_then(|version| version.first().copied());
    match (soname_major(library), first) {
        (Some(number @ 2..), Some(first)) => u64::from(number) == first,
        _ => true,
    }
}
