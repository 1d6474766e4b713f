//! The commands that change the packages of one environment.

use std::path::PathBuf;

use cudalock_core::loader::Root;
use cudalock_core::model::{CommandName, Invocation, Remedy, Step};
use cudalock_core::python::{PythonEnvironment, prefix_of, read_text};

use super::package::{Package, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pip {
    /// The environment's own.
    Inside,
    /// Another Python's, as the environment has none.
    Outside,
    Uv,
}

pub struct Installer {
    /// The interpreter as the commands see it, which in an image is without the image's folder.
    python: PathBuf,
    pip: Pip,
    /// The program that last changed the environment, if it is conda's.
    conda: &'static str,
}

impl Installer {
    pub(super) fn new(root: &Root, python: &PythonEnvironment, packages: &[Package]) -> Self {
        let pip = if python.is_made_by_uv {
            Pip::Uv
        } else if packages.iter().any(|package| package.is_named("pip")) {
            Pip::Inside
        } else if packages
            .iter()
            .any(|package| read_text(root, &package.record.join("INSTALLER")).trim() == "uv")
        {
            Pip::Uv
        } else {
            Pip::Outside
        };
        let history = read_text(root, &python.prefix().join("conda-meta/history"));
        let last = history
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("# cmd: "));
        let program = last
            .and_then(|line| line.split(' ').next())
            .unwrap_or_default();
        let conda = ["micromamba", "mamba"]
            .into_iter()
            .find(|name| program.ends_with(name));
        Self {
            python: root.inside(&python.interpreter),
            pip,
            conda: conda.unwrap_or("conda"),
        }
    }

    fn pip(&self, verb: &str) -> Invocation {
        let python = &self.python;
        match self.pip {
            Pip::Inside => Invocation::new(python).args(["-m", "pip", verb]),
            Pip::Outside => Invocation::new("python3")
                .args(["-m", "pip", "--python"])
                .arg(python)
                .arg(verb),
            Pip::Uv => Invocation::new("uv")
                .args(["pip", verb, "--python"])
                .arg(python),
        }
    }

    /// `pip install`, still without its requirements.
    pub(super) fn pip_install(&self) -> Invocation {
        self.pip("install")
    }

    /// Likewise, to put packages' files back in the versions given, and touch no others.
    pub(super) fn pip_reinstall(&self) -> Invocation {
        self.pip_install().args(["--force-reinstall", "--no-deps"])
    }

    pub(super) fn pip_uninstall(&self, name: &str) -> Invocation {
        match self.pip {
            Pip::Uv => self.pip("uninstall").arg(name),
            _ => self.pip("uninstall").args(["-y", name]),
        }
    }

    pub(super) fn conda(&self, verb: &str) -> Invocation {
        Invocation::new(self.conda)
            .args([verb, "-p"])
            .arg(prefix_of(&self.python))
    }

    /// Gets the newest release of a package that was installed ready-made.
    pub(super) fn upgrade(&self, package: &Package) -> Option<Invocation> {
        match package.source {
            Source::Index => Some(self.pip_install().args(["--upgrade", &package.name])),
            Source::Conda => Some(self.conda("update").arg(&package.name)),
            _ => None,
        }
    }

    /// Compiles a package for this environment, if it is known where its source is.
    pub(super) fn rebuild(&self, package: &Package) -> Option<Invocation> {
        let pinned = package.pinned();
        let target = match &package.source {
            Source::Built {
                origin,
                is_editable: true,
            } => vec!["--editable", origin],
            Source::Built { origin, .. } if *origin != pinned => vec![origin.as_str()],
            Source::Built { .. } | Source::Index => vec!["--no-binary", &package.name, &pinned],
            _ => return None,
        };
        // An isolated build would fetch a torch of its own, and pip's cache has the old build.
        let options = ["--no-build-isolation", "--no-cache-dir"];
        Some(self.within_toolkit(&self.pip_reinstall().args(options).args(target)))
    }

    /// Runs a build with the toolkit that suits this environment.
    pub(super) fn within_toolkit(&self, build: &Invocation) -> Invocation {
        let run = Invocation::new("cudalock")
            .args(["run", "--host"])
            .arg(&self.python);
        run.arg("--").args(build.words(CommandName::Alone))
    }

    /// Installs the same release of a package again.
    pub(super) fn reinstall(&self, package: &Package) -> Option<Invocation> {
        match package.source {
            Source::Index => Some(self.pip_reinstall().arg(package.pinned())),
            Source::Conda => Some(
                self.conda("install")
                    .args(["--force-reinstall", &package.pinned()]),
            ),
            _ => self.rebuild(package),
        }
    }

    /// The remedy for a package whose files are gone or damaged.
    pub fn restore(&self, package: &Package) -> Option<Remedy> {
        let remedy = Remedy::new(format!("reinstall {package}: ")).step(self.reinstall(package)?);
        Some(certain_if_on_index(remedy, package))
    }

    /// The remedy for a package whose record is damaged, which no installer can uninstall.
    pub fn replace_record(&self, root: &Root, package: &Package) -> Remedy {
        let install = self.reinstall(package);
        let install = install.unwrap_or_else(|| self.pip_reinstall().arg(package.pinned()));
        let steps = vec![Step::Remove(root.inside(&package.record)), install.into()];
        certain_if_on_index(
            Remedy::new("replace the record: ").with_steps(steps),
            package,
        )
    }
}

fn certain_if_on_index(remedy: Remedy, package: &Package) -> Remedy {
    if package.is_on_index() {
        remedy.certain()
    } else {
        remedy
    }
}

#[cfg(all(test, unix))]
mod tests {
    use cudalock_core::system::Env;

    use super::*;

    fn installer() -> Installer {
        Installer {
            python: "/my env/bin/python".into(),
            pip: Pip::Uv,
            conda: "conda",
        }
    }

    fn package(version: &str, source: Source) -> Package {
        Package::new("ops", Some(version), source, "/my env/ops.dist-info".into())
    }

    #[test]
    fn a_damaged_record_is_removed_in_a_step_of_its_own() {
        let root = Root::of_machine(&Env::new([], "/".into()));
        let remedy = installer().replace_record(&root, &package("1.0", Source::Index));
        let install = Invocation::new("uv")
            .args(["pip", "install", "--python", "/my env/bin/python"])
            .args(["--force-reinstall", "--no-deps", "ops==1.0"]);
        let remove = Step::Remove("/my env/ops.dist-info".into());
        assert_eq!(remedy.steps(), [&remove, &install.into()]);
    }

    #[test]
    fn a_reinstall_is_certain_only_if_the_name_and_version_find_the_same_files() {
        let is_certain = |package: &Package| installer().restore(package).unwrap().is_certain();
        let mut plain = package("1.0", Source::Index);
        assert!(is_certain(&plain));
        plain.is_from_address = true;
        assert!(!is_certain(&plain));
        assert!(!is_certain(&package("1.0+cu124", Source::Index)));
        let built = Source::Built {
            origin: "/project".into(),
            is_editable: false,
        };
        assert!(!is_certain(&package("1.0", built)));
    }
}
