//! For a project that keeps its own `cc::Build`: our choices going in, and its objects verified coming out.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::outcome::{Findings, Stop};
use super::package::Package;
use super::product::Product;
use super::verify::Object;
use super::{Artifacts, Config, Error, choose, library, quoting, run};
use crate::judge::objects;
use crate::model::small::SmallSet;
use crate::model::{Code, Finding, Release, text};
use crate::observe::{Env, Watch, files};
use crate::read::entry::digest;
use crate::read::made_by;
use crate::read::symbols::Symbols;
use crate::report;

impl Config {
    /// Sets up a `cc::Build` for CUDA with this nvcc, host compiler and targets.
    ///
    /// It also turns off cc's `debug`, which would leave device code unoptimised, and cc's own link
    /// line for the runtime. So do not call `cuda` or `cudart` on it afterwards, and follow its `compile`
    /// with [`verify_and_link_runtime`](Self::verify_and_link_runtime).
    ///
    /// ```no_run
    /// # fn main() -> Result<(), cudalock::Error> {
    /// let config = cudalock::Build::new().resolve()?;
    /// let mut cc = cc::Build::new();
    /// config.configure_cc(&mut cc)?;
    /// cc.file("cuda/nms.cu").compile("kernels");
    /// config.verify_and_link_runtime(["libkernels.a"])?;
    /// # Ok(()) }
    /// ```
    pub fn configure_cc(&self, cc: &mut cc::Build) -> Result<(), Error> {
        let env = Env::capture();
        let result = Findings::default().conclude(self.hand_to(cc, &env));
        report::dependencies(&env);
        result.map(drop)
    }

    fn hand_to(&self, cc: &mut cc::Build, env: &Env) -> Result<(), Stop> {
        // Given a compiler by path, cc forgets that it is nvcc. It must find ours by itself.
        let variables = self.platform.cc_variables("NVCC");
        if let Some(setting) = variables.iter().find_map(|it| env.setting(it)) {
            let is_ours = |nvcc: PathBuf| files::real(&nvcc) == files::real(self.nvcc());
            if !env.program(&setting.value).is_some_and(is_ours) {
                let nvcc = self.nvcc().display();
                let reason = format!("the `cc` crate would run that, and not {nvcc}");
                let (name, value) = (&setting.origin, text::shell_word(nvcc));
                let finding = setting.refuse(Code::InvalidSetting, reason);
                return Err(finding
                    .help(format!("`unset {name}`, or `export {name}={value}`"))
                    .into());
            }
        }
        let first = folder_for_path(&Package::of(env)?, self.nvcc())?;
        let path = std::env::join_paths([first].into_iter().chain(env.folders("PATH")));
        cc.env(
            "PATH",
            path.context("cannot put nvcc on `PATH` for the `cc` crate")?,
        );
        cc.cuda(true).cudart("none").debug(false).ccbin(false);

        let host_compiler = quoting::path("the host compiler", self.host_compiler())?;
        cc.flag(format!("-ccbin={host_compiler}"));
        cc.flag("-Wno-deprecated-gpu-targets");
        cc.flags(self.target_directory_flag());
        cc.flags(self.library_header_flags());
        cc.flags(self.gencode_flags());
        // cc always runs a device link, and the wheels' nvcc looks for its library in the wrong folder.
        let device_runtime = choose::device_runtime(env, self).ok();
        if let Some(folder) = device_runtime
            .as_ref()
            .and_then(|it| it.linker.path.parent())
        {
            cc.flag(format!(
                "-L{}",
                quoting::path("the device runtime's folder", folder)?
            ));
        }
        Ok(())
    }

    /// Verifies objects or archives that another tool made with this nvcc, and then links the runtime and
    /// the libraries that they were verified against. Linking the files themselves is left to that tool.
    ///
    /// A relative path starts from `OUT_DIR`, where cc puts `libkernels.a`, or else from the package.
    /// Name in one call all the files that need each other.
    pub fn verify_and_link_runtime<P>(&self, files: P) -> Result<Artifacts, Error>
    where
        P: IntoIterator,
        P::Item: AsRef<Path>,
    {
        let files: Vec<PathBuf> = files.into_iter().map(|it| it.as_ref().to_owned()).collect();
        let env = Env::capture();
        let mut findings = Findings::default();
        let product = self.adopt(&env, &files, &mut findings);
        let result = run::announce(&env, product.map(|it| (it, Some(self.clone()))), findings);
        report::dependencies(&env);
        result
    }

    fn adopt(
        &self,
        env: &Env,
        typed: &[PathBuf],
        findings: &mut Findings,
    ) -> Result<Product, Stop> {
        env.extend_policy(&mut findings.policy)?;
        let package = Package::of(env)?;
        let read = |path: &PathBuf| {
            let (object, releases) = findings.keep(read_object(env, &package, path))?;
            findings.add(
                releases
                    .iter()
                    .filter_map(|it| objects::made_by_another(&object.source, *it, &self.toolkit)),
            );
            Some(object)
        };
        let objects: Vec<Object> = typed.iter().filter_map(read).collect();
        findings.gate()?;
        let Some(first) = objects.first() else {
            let message = "`.verify_and_link_runtime()` in the build script is given no files";
            return Err(Finding::error(Code::InvalidSetting, message).into());
        };

        let mut libraries = self.libraries.clone();
        if let Ok(device_runtime) = choose::device_runtime(env, self) {
            let mut needed = objects.iter().flat_map(|it| &it.symbols.needed);
            if needed.any(|name| device_runtime.linker.exports.contains(name)) {
                libraries.insert(0, device_runtime);
            }
        }
        let name = format!(
            "{:x}",
            digest(first.source.as_os_str().as_encoded_bytes()) as u32
        );
        let paths = objects.iter().map(|it| it.source.clone()).collect();
        findings.add(super::verify::verify(self, &libraries, &objects));
        findings.gate()?;
        library::linked(env, self, &package, &name, &libraries, paths)
    }
}

/// A file, and the releases that made its machine code.
fn read_object(
    env: &Env,
    package: &Package,
    typed: &Path,
) -> Result<(Object, SmallSet<Release>), Finding> {
    let places = [&package.out_dir, &package.folder].map(|it| it.join(typed));
    let refuse = |reason: String| {
        let message = format!("cannot verify {}: {reason}", typed.display());
        Finding::error(Code::InvalidSetting, message).about(typed)
    };
    let Some(source) = places.into_iter().find(|it| it.is_file()) else {
        let finding = refuse("there is no such file in `OUT_DIR` or in the package".to_owned());
        return Err(finding.help("cc's `compile(\"kernels\")` writes `libkernels.a`"));
    };
    env.watch(Watch::File(source.clone()));
    let bytes = std::fs::read(&source).map_err(|error| refuse(error.to_string()))?;
    let symbols = Symbols::read(&bytes).map_err(|error| refuse(format!("{error:#}")))?;
    Ok((
        Object { source, symbols },
        made_by::cubins_in(&bytes).collect(),
    ))
}

/// A folder in which `nvcc` is the chosen one, and which shadows no other program.
#[cfg(unix)]
fn folder_for_path(package: &Package, nvcc: &Path) -> anyhow::Result<PathBuf> {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    // Through a link, nvcc would not find its toolkit.
    let script = format!(
        "#!/bin/sh\nexec {} \"$@\"\n",
        text::shell_word(nvcc.display())
    );
    let name = format!("{:x}", digest(script.as_bytes()) as u32);
    let folder = package.out_dir.join("cudalock").join("path").join(name);
    let write = |path: PathBuf| {
        fs::create_dir_all(&folder)?;
        fs::write(&path, script)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))
    };
    write(folder.join("nvcc")).with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(folder)
}

#[cfg(not(unix))]
fn folder_for_path(_: &Package, nvcc: &Path) -> anyhow::Result<PathBuf> {
    Ok(nvcc.parent().context("nvcc has no folder")?.to_owned())
}
