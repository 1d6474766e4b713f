//! Checking the symbols of compiled objects against the library files that will be linked and loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::formats::find_all;
use crate::formats::link::LTO_MARK;
use crate::formats::symbols::LinkSymbols;
use crate::model::driver_symbols::is_driver_function;
use crate::model::libraries::{self, RUNTIME};
use crate::model::{Finding, LinkedLibrary, order, symbols};
use crate::rules::Subject;
use crate::rules::driver::driver_lacks_imports;
use crate::rules::link::{Duplicate, code_too_large, lto_not_judged};
use crate::rules::objects::{
    Destination, missing_device_link, not_linked, not_pic, unresolved, wrong_machine,
};
use crate::runtime::{self, library};
use crate::selection::Selection;
use crate::system::files;

/// The symbols of an object or archive, and the path that findings about it should name.
pub struct ObjectSymbols {
    pub source: PathBuf,
    pub symbols: LinkSymbols,
}

/// Symbols, each with the first source that needs it.
type Needed<'a> = BTreeMap<&'a str, &'a Path>;

pub(super) fn defines(objects: &[ObjectSymbols], symbol: &str) -> bool {
    objects
        .iter()
        .any(|object| object.symbols.defined.contains(symbol))
}

/// The symbols that any of `objects` defines.
pub(super) fn all_defined(objects: &[ObjectSymbols]) -> BTreeSet<&str> {
    let symbols = objects.iter().flat_map(|object| &object.symbols.defined);
    order::set_of(symbols.map(String::as_str))
}

/// The driver's functions that the objects need, and that none of them defines.
pub(super) fn driver_imports(objects: &[ObjectSymbols]) -> Vec<&str> {
    let needed = objects.iter().flat_map(|object| &object.symbols.needed);
    needed
        .map(String::as_str)
        .filter(|name| is_driver_function(name) && !defines(objects, name))
        .collect()
}

pub fn verify(
    selection: &Selection,
    libraries: &[LinkedLibrary],
    objects: &[ObjectSymbols],
) -> Vec<Finding> {
    let defined = all_defined(objects);
    let (mut findings, mut needed) = (Vec::new(), Needed::new());
    for ObjectSymbols { source, symbols } in objects {
        let machine_mismatch = selection
            .platform
            .abi()
            .and_then(|abi| wrong_machine(source, &symbols.abis, abi, Destination::Build));
        findings.extend(
            machine_mismatch.map(|finding| {
                finding.help("set `CUDALOCK_CCBIN` to a C++ compiler for the target")
            }),
        );
        findings.extend(not_pic(Subject::Build, source, symbols.position_dependent));
        if symbols.defined.contains(LTO_MARK) {
            findings.push(lto_not_judged(source));
        }
        let undefined = symbols
            .needed
            .iter()
            .filter(|name| !defined.contains(name.as_str()))
            .map(String::as_str);
        findings.extend(missing_device_link(source, undefined.clone()));
        for name in undefined {
            needed.entry(name).or_insert(source);
        }
    }

    findings.extend(code_too_large(device_sizes(objects)));
    // A driver that cannot run the runtime has been reported for that.
    if selection.judge_driver().is_none() {
        findings.extend(driver_lacks_imports(
            Subject::Build,
            &Vec::from_iter(needed.keys().copied()),
            &selection.fleet,
        ));
    }

    // The symbols that no linked file exports, grouped by the NVIDIA library that should provide them.
    let mut unexported: BTreeMap<&str, Needed> = BTreeMap::new();
    let linked_names: Vec<&str> = libraries
        .iter()
        .map(|linked| linked.linker.base_name())
        .collect();
    for (&name, &source) in &needed {
        let is_exported = libraries
            .iter()
            .any(|linked| linked.linker.exports.contains(name));
        let declares = |library: &str| headers_declare(selection, libraries, library, name);
        if !is_exported && let Some(library) = symbols::owner(name, &linked_names, declares) {
            unexported.entry(library).or_default().insert(name, source);
        }
    }
    for linked in libraries {
        let missing = unexported
            .remove(linked.linker.base_name())
            .unwrap_or_default();
        findings.extend(check_library_exports(selection, linked, missing, &needed));
    }
    // The runtime is left over only after `.cudart("none")`, by which the script opts out of this check.
    unexported.remove(RUNTIME);
    findings.extend(
        unexported
            .iter()
            .map(|(library, names)| not_linked(library, names)),
    );
    findings
}

/// The size of each object's device code, with its source.
pub(super) fn device_sizes(objects: &[ObjectSymbols]) -> Vec<(u64, &Path)> {
    Vec::from_iter(
        objects
            .iter()
            .map(|object| (object.symbols.linkage.device_bytes, object.source.as_path())),
    )
}

/// Each strong definition, with its source. A test program's `main` is left out: it is never taken
/// from an archive, since rustc has its own.
fn definitions(objects: &[ObjectSymbols]) -> impl Iterator<Item = (&str, &Path)> {
    objects.iter().flat_map(|object| {
        let names = object.symbols.linkage.strong.iter();
        names
            .filter(|name| *name != "main")
            .map(|name| (name.as_str(), object.source.as_path()))
    })
}

/// The definitions in `objects` for which `earlier_source` knows of another.
fn repeated<'a>(
    objects: &'a [ObjectSymbols],
    mut earlier_source: impl FnMut(&'a str, &'a Path) -> Option<&'a Path>,
) -> Vec<Duplicate<'a>> {
    let mut found = Vec::from_iter(definitions(objects).filter_map(|(symbol, source)| {
        let sources = [earlier_source(symbol, source)?, source];
        Some(Duplicate { symbol, sources })
    }));
    // A launcher's plain name tells the reader more than a kernel's stub.
    order::sort_by_key(&mut found, &|duplicate| duplicate.symbol.starts_with('_'));
    found
}

/// The symbols that two objects of one library define.
pub fn duplicates_within(objects: &[ObjectSymbols]) -> Vec<Duplicate<'_>> {
    let mut seen = BTreeMap::new();
    repeated(objects, |symbol, source| seen.insert(symbol, source))
}

/// The symbols that both libraries define.
pub fn duplicates_between<'a>(
    earlier: &'a [ObjectSymbols],
    later: &'a [ObjectSymbols],
) -> Vec<Duplicate<'a>> {
    let seen = order::map_of(definitions(earlier));
    repeated(later, |symbol, _| seen.get(symbol).copied())
}

/// Reports `missing`, the symbols that the linker's copy of the library lacks. Also reports needed
/// symbols that the linker's copy exports but the loader's copy does not.
fn check_library_exports(
    selection: &Selection,
    linked: &LinkedLibrary,
    missing: Needed,
    needed: &Needed,
) -> Vec<Finding> {
    let toolkit = &selection.toolkit;
    let mut findings = Vec::new();
    for (consumer, file) in runtime::rules::files(linked) {
        let lacking = match consumer {
            runtime::rules::Consumer::Linker => missing.clone(),
            runtime::rules::Consumer::Loader => {
                let mut lacking = needed.clone();
                lacking.retain(|&name, _| {
                    linked.linker.exports.contains(name) && !file.exports.contains(name)
                });
                lacking
            }
        };
        if !lacking.is_empty() {
            let compiler = format!(
                "the code was compiled by nvcc {} ({})",
                toolkit.release,
                toolkit.nvcc.display()
            );
            let remedies = runtime::rules::remedies(toolkit, linked, consumer, file);
            findings.push(
                unresolved(&lacking, file, consumer.name())
                    .note(compiler)
                    .with_remedies(remedies),
            );
        }
    }
    findings
}

/// Whether a header of `library` that the compiler could have read names `symbol`.
fn headers_declare(
    selection: &Selection,
    linked: &[LinkedLibrary],
    library: &str,
    symbol: &str,
) -> bool {
    // The headers add these endings with a macro, for the per-thread default stream.
    let word = symbol.trim_end_matches("_ptds").trim_end_matches("_ptsz");
    let user_toolkit_folders = selection
        .settings
        .includes
        .iter()
        .filter(|folder| folder.join("cuda_runtime.h").is_file());
    let folders = selection
        .toolkit
        .include_dirs
        .iter()
        .chain(user_toolkit_folders)
        .chain(&selection.fetched_headers)
        .cloned();
    let pattern = libraries::header_pattern(library);
    folders
        .chain(
            linked
                .iter()
                .filter_map(|linked| library::header_folder(&linked.linker)),
        )
        .flat_map(|folder| files::glob(&folder, &pattern))
        .any(|header| std::fs::read(header).is_ok_and(|text| has_word(&text, word)))
}

fn has_word(text: &[u8], word: &str) -> bool {
    let is_word_byte = |offset: Option<usize>| {
        let byte = offset.and_then(|offset| text.get(offset));
        byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
    };
    find_all(text, word.as_bytes())
        .any(|start| !is_word_byte(start.checked_sub(1)) && !is_word_byte(Some(start + word.len())))
}
