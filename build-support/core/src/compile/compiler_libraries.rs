//! Choosing the files of the host compiler's own libraries: libstdc++, libgomp and their kin.
//!
//! rustc links through a compiler of its own, and the loader or a host supplies yet another copy. Where
//! either is too old for the objects, the host compiler's static archive is linked, so that the result
//! starts anywhere.

use std::path::Path;

use super::linker::{self, Provider};
use crate::loader;
use crate::model::link::{CXX_LIBRARY, CompilerFile, CompilerLibrary, Shortfall, Taker};
use crate::model::{Abi, CompilerFamily, Findings};
use crate::rules::link as rules;
use crate::selection::Selection;
use crate::system::{Env, Watch};

const CXX_SONAME: &str = "libstdc++.so.6";

pub(super) struct CompilerLibraries<'a> {
    pub env: &'a Env,
    pub selection: &'a Selection,
    pub abi: Abi,
    pub linker: &'a Path,
    /// The files that the host has loaded.
    pub host: &'a [Provider],
}

impl CompilerLibraries<'_> {
    /// The file to link for the symbols `needed`, which are named like those of `library`. It is
    /// `None` where nothing can be told, and for a libstdc++ that `-lstdc++` finds by itself.
    pub fn choose(
        &self,
        library: &CompilerLibrary,
        needed: &[&str],
        findings: &mut Findings,
    ) -> Option<CompilerFile> {
        let Selection {
            host_compiler: compiler,
            platform,
            ..
        } = self.selection;
        let is_cxx = library.name == CXX_LIBRARY;
        if is_cxx && self.has_one_cxx_library() {
            return None;
        }
        let timeout = self.selection.settings.timeout;
        let find = |driver: &Path, ending: &str| {
            linker::file_of(
                self.env,
                driver,
                &format!("lib{}.{ending}", library.name),
                timeout,
            )
        };
        let of_compiler = |ending| {
            let path = find(&compiler.path, ending)?.or_else(|| {
                linker::installed_with(&compiler.path, &format!("lib{}.{ending}", library.name))
            });
            Provider::open(&path?, self.abi)
        };
        let ending = if platform.crt_static { "a" } else { "so" };
        let own = of_compiler(ending).or_else(|| of_compiler("a"));
        // Only clang itself can link its sanitizers. But gcc's libubsan, which clang also finds, is
        // built from the same source, and a handler that changes gets a new name.
        let serves_clang =
            |own: &Provider| !library.must_load_first && own.lacks(needed, None).is_empty();
        if library.is_sanitizer()
            && compiler.family != CompilerFamily::Gcc
            && !own.as_ref().is_some_and(serves_clang)
        {
            findings.add([rules::sanitizer_not_linked(library)]);
            return None;
        }
        let Some(own) = own else {
            let is_absent = |driver| find(driver, ending) == Some(None);
            if !is_cxx && is_absent(&compiler.path) && is_absent(self.linker) {
                findings.add([rules::compiler_library_absent(library, compiler, needed)]);
            }
            return None;
        };
        // What the compiler's own copy lacks is another library's, such as libc's `__cxa_atexit`.
        let foreign = own.lacks(needed, None);
        let mut needed = needed.to_vec();
        needed.retain(|name| !foreign.contains(name));
        needed.first()?;

        let linked = match find(self.linker, ending)? {
            Some(path) => Some(Provider::open(&path, self.abi)?),
            None => None,
        };
        let file = |provider: &Provider, findings: &mut Findings| {
            self.env.watch(Watch::Tool(provider.path.clone()));
            if library.must_load_first {
                findings.add([rules::must_load_first(library, &provider.path)]);
            }
            Some(CompilerFile {
                name: library.name,
                path: provider.path.clone(),
                shared: provider.soname().is_some(),
            })
        };
        let Some(shortfall) = self.shortfall(linked.as_ref(), &needed) else {
            if is_cxx {
                return None;
            }
            return file(linked.as_ref()?, findings);
        };
        // The compiler's shared copy serves where only the linker is behind. It cannot stand in for
        // `-lstdc++`, which other crates ask for too.
        let is_loadable = own
            .soname()
            .and_then(|soname| self.loaded(soname))
            .is_some();
        if !is_cxx && is_loadable && self.shortfall(Some(&own), &needed).is_none() {
            return file(&own, findings);
        }
        match of_compiler("a") {
            Some(archive) if !library.must_load_first => {
                // A library such as libgcov has no other form.
                if is_cxx || own.soname().is_some() {
                    findings.add([rules::linked_statically(
                        library,
                        compiler,
                        &archive.path,
                        &shortfall,
                    )]);
                }
                file(&archive, findings)
            }
            _ => {
                findings.add([rules::compiler_library_lacking(
                    library, compiler, &shortfall,
                )]);
                None
            }
        }
    }

    /// Whether all concerned take the distribution's libstdc++. That is the ordinary case, and no
    /// program is started to tell it.
    fn has_one_cxx_library(&self) -> bool {
        linker::is_system_compiler(&self.selection.host_compiler.path)
            && linker::is_system_compiler(self.linker)
            && (self.loaded(CXX_SONAME))
                .is_none_or(|(_, copy)| linker::is_system_library(&copy.path))
    }

    /// The copy that the host has loaded, or else the one that a new program would get here.
    fn loaded(&self, soname: &str) -> Option<(Taker, Provider)> {
        if let Some(file) = self.host.iter().find(|file| file.soname() == Some(soname)) {
            return Some((Taker::Host, file.clone()));
        }
        if self.selection.platform.is_cross() {
            return None;
        }
        let hit = loader::for_new_program(&self.env.untracked_copy(), soname, self.abi.cpu, None)?;
        Some((Taker::Loader, hit.into()))
    }

    /// What would be missing if the linker took `linked`.
    fn shortfall<'a>(
        &self,
        linked: Option<&Provider>,
        needed: &[&'a str],
    ) -> Option<Shortfall<'a>> {
        let of = |taker, copy: Option<&Provider>| {
            let lacks = copy.map_or(needed.to_vec(), |copy| copy.lacks(needed, linked));
            let path = copy.map(|copy| copy.path.clone());
            (!lacks.is_empty()).then_some(Shortfall { taker, path, lacks })
        };
        of(Taker::Linker, linked).or_else(|| {
            let (taker, loaded) = self.loaded(linked?.soname()?)?;
            of(taker, Some(&loaded))
        })
    }
}
