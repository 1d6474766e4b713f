//! Link lines that pin the very files that were verified.
//!
//! Every crate's `-L` lands on the one final link line, so `-lcudart` could come from anybody's folder.
//! Each library is linked through a link with a name of its own instead. A second link, named for the
//! soname, lets `cargo run` and `cargo test` load it: Cargo puts that folder on the loader's path.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Config;
use super::choose::Linked;
use super::package::Package;
use crate::observe::library::{DRIVER, Library};
use crate::observe::{Env, files};
use crate::read::entry::digest;
use crate::report::Directive;

/// Makes the links for the library `name`, and gives the lines for all that it needs.
pub fn pin(
    env: &Env,
    config: &Config,
    package: &Package,
    name: &str,
    libraries: &[Linked],
) -> Result<Vec<Directive>> {
    let folder = package.out_dir.join("cudalock").join("link").join(name);
    // A link left from another toolkit would be loaded in place of the right one.
    let _ = fs::remove_dir_all(&folder);
    let mut directives = vec![Directive::LinkSearch(folder.clone())];
    let mut run_path = Vec::new();
    for Linked { linker, .. } in libraries {
        let link = || -> io::Result<_> {
            fs::create_dir_all(&folder)?;
            Ok((
                for_linker(config, &folder, linker)?,
                for_loader(&folder, linker)?,
            ))
        };
        let (directive, home) =
            link().with_context(|| format!("cannot make links in {}", folder.display()))?;
        directives.push(directive);
        run_path.extend(home);
    }
    directives.extend(cxx_library(env, config));
    directives.push(Directive::RunPath(run_path));
    Ok(directives)
}

fn for_linker(config: &Config, folder: &Path, library: &Library) -> io::Result<Directive> {
    let real = files::real(&library.path);
    let name = format!(
        "{}_{:016x}",
        library.name,
        digest(real.as_os_str().as_encoded_bytes()) as u64
    );
    // On Windows `dylib` hands any archive to the linker as it is, with its resources and directives.
    let (file, kind) = match (config.platform.is_windows(), library.shared) {
        (true, _) => (format!("{name}.lib"), "dylib"),
        (false, true) => (format!("lib{name}.so"), "dylib"),
        (false, false) => (format!("lib{name}.a"), "static"),
    };
    link_to(&real, &folder.join(file))?;
    if library.name == DRIVER && !config.platform.is_windows() {
        // For a plain `-lcuda` from Rust code. As a linker script, it is nothing that a program could
        // open in place of the driver.
        fs::write(folder.join("libcuda.a"), format!("INPUT(-l{name})\n"))?;
    }
    Ok(Directive::LinkLib(format!("{kind}={name}")))
}

/// Gives the folder in which a program started by hand would find the library.
fn for_loader(folder: &Path, library: &Library) -> io::Result<Option<PathBuf>> {
    // The driver must be the machine's own.
    let is_loadable = library.name != DRIVER && !library.is_stub();
    let Some(soname) = library
        .soname
        .as_deref()
        .filter(|it| is_loadable && !it.contains(std::path::is_separator))
    else {
        return Ok(None);
    };
    let Some(real) = library.loadable.as_deref().map(files::real) else {
        return Ok(None);
    };
    let home = real.parent().unwrap_or(&real);
    link_to(&real, &folder.join(soname))?;
    // Through a link, `$ORIGIN` is the link's folder. So its neighbours come too: cuBLAS needs
    // cuBLASLt, and NVRTC opens its built-ins.
    let mut neighbours = Vec::new();
    for name in &library.needed {
        let is_nvidias = name.starts_with("libcu") || name.starts_with("libnv");
        if is_nvidias && !name.contains(std::path::is_separator) && !name.starts_with("libcuda.") {
            neighbours.push(home.join(name));
        }
    }
    for pattern in [
        format!("lib{}-builtins.so.*", library.name),
        format!("{}Lt64_*.dll", library.name),
        format!("{}-builtins64_*.dll", library.name),
    ] {
        neighbours.extend(files::glob(home, &pattern));
    }
    neighbours.retain(|it| it.is_file());
    for neighbour in neighbours {
        link_to(
            &files::real(&neighbour),
            &folder.join(files::name(&neighbour)),
        )?;
    }
    Ok(Some(
        if files::real(&home.join(soname)) == real {
            home
        } else {
            folder
        }
        .to_owned(),
    ))
}

fn link_to(target: &Path, link: &Path) -> io::Result<()> {
    let _ = fs::remove_file(link);
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(target, link);
    #[cfg(not(unix))]
    let linked = fs::hard_link(target, link);
    linked.or_else(|_| fs::copy(target, link).map(drop))
}

/// nvcc's own code needs the C++ library, even for one plain launch.
fn cxx_library(env: &Env, config: &Config) -> Option<Directive> {
    let platform = &config.platform;
    let named = platform
        .cc_variables("CXXSTDLIB")
        .iter()
        .find_map(|it| env.setting(it));
    let name = named
        .map(|it| it.value)
        .or((!platform.is_windows()).then(|| "stdc++".to_owned()))?;
    Some(Directive::LinkLib(if platform.crt_static {
        format!("static:-bundle={name}")
    } else {
        format!("dylib={name}")
    }))
}
