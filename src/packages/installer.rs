//! The commands that change the packages of one environment, ready to be pasted.

use std::path::PathBuf;

use cudalock_core::model::text::{self, shell_word};
use cudalock_core::probe::loader::Root;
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

fn words(words: &[&str]) -> String {
    text::join(words.iter().map(shell_word), " ")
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

    fn pip_command(&self, verb: &str, arguments: &[&str]) -> String {
        let (python, arguments) = (shell_word(self.python.display()), words(arguments));
        match self.pip {
            Pip::Inside => format!("{python} -m pip {verb} {arguments}"),
            Pip::Outside => format!("python3 -m pip --python {python} {verb} {arguments}"),
            Pip::Uv => format!("uv pip {verb} --python {python} {arguments}"),
        }
    }

    pub fn pip(&self, arguments: &[&str]) -> String {
        self.pip_command("install", arguments)
    }

    pub fn pip_uninstall(&self, name: &str) -> String {
        match self.pip {
            Pip::Uv => self.pip_command("uninstall", &[name]),
            _ => self.pip_command("uninstall", &["-y", name]),
        }
    }

    pub fn conda(&self, verb: &str, arguments: &[&str]) -> String {
        let prefix = shell_word(prefix_of(&self.python).display());
        format!("{} {verb} -p {prefix} {}", self.conda, words(arguments))
    }

    /// Puts these packages' files back, in the versions given, and touches no others.
    pub fn pip_reinstall(&self, requirements: &[&str]) -> String {
        self.pip(&[&["--force-reinstall", "--no-deps"], requirements].concat())
    }

    /// Puts back the files of an installed package.
    pub fn reinstall(&self, package: &Package) -> Option<String> {
        match package.source {
            Source::Index => Some(self.pip_reinstall(&[&package.pinned()])),
            Source::Conda => Some(self.conda("install", &["--force-reinstall", &package.pinned()])),
            _ => self.rebuild(package),
        }
    }

    /// Gets the newest release of a package that was installed ready-made.
    pub fn upgrade(&self, package: &Package) -> Option<String> {
        match package.source {
            Source::Index => Some(self.pip(&["--upgrade", &package.name])),
            Source::Conda => Some(self.conda("update", &[&package.name])),
            _ => None,
        }
    }

    /// Compiles a package for this environment, if it is known where its source is.
    pub fn rebuild(&self, package: &Package) -> Option<String> {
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
        let install = self.pip_reinstall(&[&options[..], &target].concat());
        Some(self.within_toolkit(&install))
    }

    /// Runs a build with the toolkit that suits this environment.
    pub fn within_toolkit(&self, command: &str) -> String {
        format!(
            "cudalock run --host {} -- {command}",
            shell_word(self.python.display())
        )
    }

    /// Installs a package over itself. No installer can uninstall one whose record is damaged.
    pub fn replace_record(&self, root: &Root, package: &Package) -> String {
        let record = shell_word(root.inside(&package.record).display());
        let install = self
            .reinstall(package)
            .unwrap_or_else(|| self.pip_reinstall(&[&package.pinned()]));
        format!("rm -r {record} && {install}")
    }
}
