//! Verifying real objects against the very libraries that will be linked and loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Config;
use super::choose::Linked;
use crate::judge::objects::{self, DEVICE_LINK_PREFIX};
use crate::model::Finding;
use crate::observe::files;
use crate::observe::library::{DRIVER, RUNTIME};
use crate::read::find_all;
use crate::read::symbols::Symbols;

/// An object or archive, and the path to blame for it.
pub struct Object {
    pub source: PathBuf,
    pub symbols: Symbols,
}

pub fn verify(config: &Config, libraries: &[Linked], objects: &[Object]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let defined: BTreeSet<&String> = objects.iter().flat_map(|it| &it.symbols.defined).collect();
    let mut needed: BTreeMap<&str, &Path> = BTreeMap::new();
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
            .filter(|it| !defined.contains(it))
        {
            if name.starts_with(DEVICE_LINK_PREFIX) {
                findings.push(objects::missing_device_link(&object.source, name));
            } else {
                needed.entry(name).or_insert(&object.source);
            }
        }
    }

    for linked in libraries {
        let is_offered = |name: &str| libraries.iter().any(|it| it.linker.exports.contains(name));
        let mut missing = needed.clone();
        missing
            .retain(|name, _| !is_offered(name) && belongs_to(config, &linked.linker.name, name));
        let sides = linked.sides(&config.toolkit);
        for (consumer, library) in sides.files() {
            // What the linker's file lacks is said once; the loader's must have what was linked.
            let mut lacking = std::mem::take(&mut missing);
            lacking.extend(needed.iter().filter(|(name, _)| {
                linked.linker.exports.contains(**name) && !library.exports.contains(**name)
            }));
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
    findings
}

/// Whether a symbol is NVIDIA's, of this library. The user's own `cudaSomething` may come from any crate.
fn belongs_to(config: &Config, library: &str, symbol: &str) -> bool {
    if symbol.starts_with("__cuda") {
        return library == RUNTIME;
    }
    let library = library.trim_end_matches("_static");
    let (prefix, patterns) = match library {
        RUNTIME => ("cuda", vec!["cuda_*.h".to_owned()]),
        DRIVER => ("cu", vec!["cuda.h".to_owned()]),
        _ => (
            library,
            vec![format!("{library}.h"), format!("{library}_*.h")],
        ),
    };
    if !symbol
        .strip_prefix(prefix)
        .is_some_and(|rest| rest.starts_with(char::is_uppercase))
    {
        return false;
    }
    // The headers add these endings with a macro, for the per-thread default stream.
    let word = symbol.trim_end_matches("_ptds").trim_end_matches("_ptsz");
    let folders = config
        .toolkit
        .include_dirs
        .iter()
        .chain(&config.settings.includes);
    let own_folders =
        folders.filter(|it| it.join("cuda_runtime.h").is_file() || library != RUNTIME);
    let mut headers =
        own_folders.flat_map(|folder| patterns.iter().flat_map(|it| files::glob(folder, it)));
    headers.any(|header| std::fs::read(header).is_ok_and(|text| has_word(&text, word)))
}

fn has_word(text: &[u8], word: &str) -> bool {
    let in_word = |at: Option<usize>| {
        at.and_then(|at| text.get(at))
            .is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_')
    };
    find_all(text, word.as_bytes())
        .any(|at| !in_word(at.checked_sub(1)) && !in_word(Some(at + word.len())))
}
