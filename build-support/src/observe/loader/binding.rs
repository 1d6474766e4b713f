//! Which file each of a file's symbols would be bound to.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{FileId, Process};
use crate::read::cudart;
use crate::read::elf::Symbols;

/// A symbol that no file in scope provides.
#[derive(Clone, Debug)]
pub struct Unresolved {
    pub name: String,
    /// The library that its version is asked of, by the name that it is needed under.
    pub library: Option<String>,
}

/// A symbol version that a library lacks. The loader stops there, before any symbol.
#[derive(Clone, Debug)]
pub struct MissingVersion {
    pub library: FileId,
    pub needed_as: String,
    pub version: String,
}

#[derive(Clone, Debug, Default)]
pub struct Bindings {
    pub unresolved: Vec<Unresolved>,
    pub missing_versions: Vec<MissingVersion>,
    /// The files that its symbols come from.
    pub providers: BTreeSet<FileId>,
    /// Whether it imports anything of the runtime's.
    pub imports_runtime: bool,
    /// The runtime that those imports bind to, or would if it had them.
    pub runtime: Option<FileId>,
    pub calls_dlopen: bool,
    pub calls_python: bool,
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Process {
    /// Binds every symbol of `file` at once, as `RTLD_NOW` does.
    pub fn bind(&self, file: FileId) -> Result<Bindings> {
        let loaded = &self.files[file];
        let own = loaded.image.symbols();
        // A program's own entry for a variable that it copies does not count.
        let others = loaded.scope.iter().filter(|&&it| it != file);
        let scope: Vec<(FileId, Symbols)> = others
            .map(|&it| (it, self.files[it].image.symbols()))
            .collect();
        let is_runtime = |file: &FileId| self.files[*file].image.is_runtime();

        let mut bindings = Bindings {
            missing_versions: self.missing_versions(&own),
            ..Bindings::default()
        };
        let mut asked_of = None;
        for import in own.imports()? {
            let (name, hash) = (import.name, object::elf::gnu_hash(import.name));
            let version = import.version.map(|it| it.version);
            let provider = scope
                .iter()
                .find(|(_, it)| it.provides(name, hash, version));
            let provider = provider.map(|&(file, _)| file);
            let library = || import.version.map(|it| lossy(it.library));
            bindings.providers.extend(provider);
            bindings.calls_dlopen |= matches!(name, b"dlopen" | b"dlmopen");
            bindings.calls_python |= name.starts_with(b"Py");

            if name.starts_with(b"cuda") || name.starts_with(b"__cuda") {
                bindings.runtime = bindings.runtime.or(provider.filter(is_runtime));
                let library = library().filter(|it| cudart::is_name(it));
                asked_of = asked_of.or(library.as_ref().and_then(|it| self.named(it)));
                bindings.imports_runtime |= bindings.runtime.is_some()
                    || library.is_some()
                    || (provider.is_none() && name.starts_with(b"__cuda"));
            }
            if provider.is_none() && !import.is_weak {
                let (name, library) = (lossy(name), library());
                bindings.unresolved.push(Unresolved { name, library });
            }
        }
        if bindings.imports_runtime && bindings.runtime.is_none() {
            let needs_another = self
                .missing
                .iter()
                .any(|it| it.needed_by == file && cudart::is_name(&it.name));
            let in_scope = loaded.scope.iter().copied().find(is_runtime);
            bindings.runtime = asked_of.or(in_scope.filter(|_| !needs_another));
        }
        Ok(bindings)
    }

    fn missing_versions(&self, own: &Symbols) -> Vec<MissingVersion> {
        let mut missing = Vec::new();
        for need in own.version_needs().values().filter(|it| !it.is_weak) {
            let needed_as = lossy(need.library);
            let Some(library) = self.named(&needed_as) else {
                continue;
            };
            // Of a library with no versions at all, the loader only warns.
            let symbols = self.files[library].image.symbols();
            if symbols.has_versions() && !symbols.versions().any(|it| it == need.version) {
                let version = lossy(need.version);
                missing.push(MissingVersion {
                    library,
                    needed_as,
                    version,
                });
            }
        }
        missing
    }
}
