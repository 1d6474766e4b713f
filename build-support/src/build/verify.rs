//! Verifying real objects against the very libraries that will be linked and loaded.

use std::path::{Path, PathBuf};

use super::Config;
use super::choose::Linked;
use crate::judge::objects::{self, DEVICE_LINK_PREFIX};
use crate::model::Finding;
use crate::model::small::SmallMap;
use crate::observe::files;
use crate::observe::library::{DRIVER, KNOWN, RUNTIME};
use crate::read::find_all;
use crate::read::symbols::Symbols;

/// An object or archive, and the path to blame for it.
pub struct Object {
    pub source: PathBuf,
    pub symbols: Symbols,
}

pub fn verify(config: &Config, libraries: &[Linked], objects: &[Object]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut defined = std::collections::BTreeSet::new();
    for object in objects {
        defined.extend(object.symbols.defined.iter().cloned());
    }
    let mut needed: SmallMap<&str, &Path> = SmallMap::default();
    for object in objects {
        findings.extend(objects::faults(
            &object.source,
            &object.symbols,
            config.platform.abi(),
        ));
        for name in object
            .symbols
            .needed
            .iter()
            .filter(|it| !defined.contains(*it))
        {
            if name.starts_with(DEVICE_LINK_PREFIX) {
                findings.push(objects::missing_device_link(&object.source, name));
            } else {
                needed.get_or_insert(name, || &object.source);
            }
        }
    }

    let is_offered = |name: &str| libraries.iter().any(|it| it.linker.exports.contains(name));
    let mut unoffered: SmallMap<&str, SmallMap<&str, &Path>> = SmallMap::default();
    for &(name, source) in needed.iter().filter(|(name, _)| !is_offered(name)) {
        if let Some(library) = owner(config, libraries, name) {
            unoffered
                .get_or_insert(library, SmallMap::default)
                .insert(name, source);
        }
    }
    for linked in libraries {
        let mut missing = unoffered
            .remove(&linked.linker.base_name())
            .unwrap_or_default();
        let sides = linked.sides(&config.toolkit);
        for (consumer, library) in sides.files() {
            // What the linker's file lacks is said once; the loader's must have what was linked.
            let mut lacking = std::mem::take(&mut missing);
            for &(name, source) in needed.iter() {
                if linked.linker.exports.contains(name) && !library.exports.contains(name) {
                    lacking.insert(name, source);
                }
            }
            if !lacking.is_empty() {
                let finding = objects::unresolved(&lacking, library, consumer.name());
                findings.push(
                    finding
                        .note(format!(
                            "the code was compiled by nvcc {} ({})",
                            config.release(),
                            config.nvcc().display()
                        ))
                        .with_remedies(sides.remedies(consumer, library)),
                );
            }
        }
    }
    // After `.cudart("none")` the script has said that the runtime is not its concern.
    unoffered.remove(&RUNTIME);
    findings.extend(
        unoffered
            .iter()
            .map(|(library, names)| objects::not_linked(library, names)),
    );
    findings
}

/// The library of NVIDIA's that a symbol is from. The user's own `cudaSomething` may come from any
/// crate, so the library's headers must declare it.
fn owner<'a>(config: &Config, libraries: &'a [Linked], symbol: &str) -> Option<&'a str> {
    if symbol.starts_with("__cuda") {
        return Some(RUNTIME);
    }
    let prefix_of = |library| match library {
        RUNTIME => "cuda",
        DRIVER => "cu",
        other => other,
    };
    let has_prefix = |library: &&'a str| {
        let rest = symbol.strip_prefix(prefix_of(library));
        rest.is_some_and(|it| it.starts_with(char::is_uppercase))
    };
    let named = libraries.iter().map(|it| it.linker.base_name());
    let candidates = named.chain(KNOWN).chain([RUNTIME]).filter(has_prefix);
    // The longest, as `cublasLtCreate` is not cuBLAS's.
    let library = candidates.max_by_key(|it| it.len())?;

    let pattern = match library {
        RUNTIME => "cuda_*.h".to_owned(),
        DRIVER => "cuda.h".to_owned(),
        _ => format!("{library}*.h"),
    };
    // The headers add these endings with a macro, for the per-thread default stream.
    let word = symbol.trim_end_matches("_ptds").trim_end_matches("_ptsz");
    let is_nvidias = |folder: &&PathBuf| {
        config.toolkit.include_dirs.contains(folder) || folder.join("cuda_runtime.h").is_file()
    };
    let toolkits = config
        .toolkit
        .include_dirs
        .iter()
        .chain(&config.settings.includes);
    let toolkits = toolkits.filter(is_nvidias).cloned();
    let folders = toolkits.chain(libraries.iter().filter_map(|it| it.linker.header_folder()));
    let declares = |header| std::fs::read(header).is_ok_and(|text| has_word(&text, word));
    for folder in folders {
        if files::glob(&folder, &pattern).into_iter().any(declares) {
            return Some(library);
        }
    }
    None
}

fn has_word(text: &[u8], word: &str) -> bool {
    let in_word = |at: Option<usize>| {
        at.and_then(|at| text.get(at))
            .is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_')
    };
    find_all(text, word.as_bytes())
        .any(|at| !in_word(at.checked_sub(1)) && !in_word(Some(at + word.len())))
}
