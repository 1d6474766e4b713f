//! What would go wrong when a build's objects are linked with each other and with the host compiler's
//! libraries.

use std::collections::BTreeSet;
use std::path::Path;

use crate::model::link::{CXX_LIBRARY, CompilerLibrary, CxxName, Shortfall, Taker, describe};
use crate::model::symbols::DEVICE_LINK_PREFIX;
use crate::model::{Code, Finding, HostCompiler, Level, Remedy, Step, order, text};

/// The most symbols or files that a finding lists.
const MOST_LISTED: usize = 5;

/// A symbol that two objects define.
pub struct Duplicate<'a> {
    pub symbol: &'a str,
    pub sources: [&'a Path; 2],
}

pub fn duplicate_notes(duplicates: &[Duplicate]) -> Vec<String> {
    let note = |Duplicate { symbol, sources }: &Duplicate| {
        let [first, second] = sources.map(Path::display);
        format!("{} is in {first} and in {second}", describe(symbol))
    };
    text::first_few(duplicates.iter().map(note), MOST_LISTED)
}

/// `duplicate-symbol`, for the sources of one library.
pub fn defined_twice(library: &str, duplicates: &[Duplicate]) -> Option<Finding> {
    let Duplicate { symbol, sources } = duplicates.first()?;
    let message = format!("two sources of `{library}` define {}", describe(symbol));
    let finding = Finding::error(Code::DuplicateSymbol, message)
        .about(sources[1])
        .with_notes(duplicate_notes(duplicates))
        .note("the linker either refuses that, or takes one of them in silence")
        .help("if one is a stray copy, delete it, or leave it out with `.exclude(..)`")
        .help("if both need a definition of their own, make it `static`, or `inline` in a header");
    Some(finding)
}

/// `duplicate-symbol`, for two libraries of one script. Different programs may use each, so this is
/// a warning, unless both hold the device runtime.
pub fn defined_by_two_libraries(names: [&str; 2], duplicates: &[Duplicate]) -> Option<Finding> {
    let ([first, second], symbol) = (names, duplicates.first()?.symbol);
    let mut symbols = duplicates.iter().map(|duplicate| duplicate.symbol);
    if symbols.any(|name| name.starts_with(DEVICE_LINK_PREFIX) && name.contains("device_runtime")) {
        let message = format!(
            "`{first}` and `{second}` both use the device runtime, so no program can link both"
        );
        let finding = Finding::error(Code::DuplicateSymbol, message)
            .note("each library's device link registers `libcudadevrt` under the same name")
            .help("compile their sources as one library, with one `.rdc(true).compile(..)`");
        return Some(finding);
    }
    let message = format!("`{first}` and `{second}` both define {}", describe(symbol));
    let finding = Finding::warning(Code::DuplicateSymbol, message)
        .with_notes(duplicate_notes(duplicates))
        .note("a program that links both gets only one of them, or fails to link")
        .help("give each its own name, or start a new `Build` for each library");
    Some(finding)
}

/// `invalid-setting`, for a library that would overwrite an earlier one and lose `symbol`.
pub fn name_reused(library: &str, symbol: &str, source: &Path) -> Finding {
    let message = format!("the build script compiles two libraries called `{library}`");
    Finding::error(Code::InvalidSetting, message)
        .note(format!(
            "the second would replace the first, and lose {} of {}",
            describe(symbol),
            source.display()
        ))
        .help("give each `compile` its own name, or give all the files to one")
}

/// `code-too-large`, if the device code, in bytes by source, is more than one binary can hold.
pub fn code_too_large(mut sizes: Vec<(u64, &Path)>) -> Option<Finding> {
    let total = (sizes.iter()).fold(0u64, |total, (size, _)| total.saturating_add(*size));
    if total < 1 << 31 {
        return None;
    }
    sizes.retain(|&(size, _)| size > 0);
    order::sort_by(&mut sizes, &|a, b| b.cmp(a));
    let note =
        |(size, source): &(u64, &Path)| format!("{} has {} MiB", source.display(), size >> 20);
    let message = format!(
        "the device code takes {} MiB, and no binary can link 2048 MiB or more",
        total >> 20
    );
    let finding = Finding::error(Code::CodeTooLarge, message)
        .note(
            "it lies between the host code and its data, which must be within 2 GiB of each other",
        )
        .with_notes(text::first_few(sizes.iter().map(note), MOST_LISTED))
        .help("build for fewer targets, as with `CUDALOCK_ARCHS=native`")
        .help("or compress it, with `.flags([\"-Xfatbin\", \"-compress-all\"])`");
    Some(finding)
}

/// A C++ symbol that an object needs, and that nothing in sight defines.
pub struct Undefined<'a> {
    pub symbol: &'a str,
    pub source: &'a Path,
    pub is_hidden: bool,
}

/// Judges undefined C++ symbols. `own_scopes` are the namespaces and classes in which the script's
/// sources define something. `has_other_libraries` says that a dependency links native code.
///
/// A library that is linked later may define any of them, even a hidden one. Only a template
/// kernel is beyond help: nvcc hides the reference, and makes the definition local to its file.
pub fn undefined(
    symbols: &[Undefined],
    own_scopes: &BTreeSet<&str>,
    has_other_libraries: bool,
) -> Vec<Finding> {
    let level_of = |undefined: &Undefined| {
        let name = CxxName::parse(undefined.symbol)?;
        Some(match name.scope {
            _ if undefined.is_hidden && name.is_template => Level::Error,
            Some(scope) if !undefined.is_hidden && !own_scopes.contains(scope) => Level::Note,
            None if has_other_libraries => Level::Note,
            _ => Level::Warning,
        })
    };
    let mut findings = Vec::new();
    for level in [Level::Note, Level::Warning, Level::Error] {
        let group = Vec::from_iter(
            symbols
                .iter()
                .filter(|symbol| level_of(symbol) == Some(level)),
        );
        let Some(first) = group.first() else {
            continue;
        };
        let name = describe(first.symbol);
        let finding = match level {
            Level::Note => Finding::remark(
                Code::NotJudged,
                format!("{name} must come from a C++ library that cudalock was not told of"),
            ),
            Level::Warning => Finding::warning(
                Code::UnresolvedSymbol,
                format!("no source or library that this script has built so far defines {name}"),
            )
            .help("add the file that defines or instantiates it, and check that its parameters and `extern \"C\"` match the declaration")
            .help("if another library of this script defines it, compile that one first"),
            Level::Error => Finding::error(
                Code::UnresolvedSymbol,
                format!("{name} is used in a file that does not instantiate it, and is hidden from all others"),
            )
            .note("from CUDA 13 on, a template kernel can be launched only from the file that instantiates it")
            .help("include its definition in that file")
            .help("or, if another file instantiates it, add `.flag(\"-static-global-template-stub=false\")` or `.rdc(true)`"),
        };
        let needs = |needed: &&Undefined| {
            format!(
                "{} needs {}",
                needed.source.display(),
                describe(needed.symbol)
            )
        };
        findings.push(
            finding
                .about(first.source)
                .with_notes(text::first_few(group.iter().map(needs), MOST_LISTED)),
        );
    }
    findings
}

/// Such as "the linker takes /usr/lib/libstdc++.so.6, which lacks `__cxa_call_terminate`".
fn evidence(library: &CompilerLibrary, shortfall: &Shortfall) -> String {
    let taker = match shortfall.taker {
        Taker::Linker => "rustc's linker",
        Taker::Loader => "the loader",
        Taker::Host => "the host",
    };
    let Some(path) = &shortfall.path else {
        return format!("{taker} finds no lib{}", library.name);
    };
    let names = text::first_few(shortfall.lacks.iter().map(|name| format!("`{name}`")), 3);
    format!(
        "{taker} takes {}, which lacks {}",
        path.display(),
        names.join(", ")
    )
}

/// The note that `archive` is linked, because of `shortfall`.
pub fn linked_statically(
    library: &CompilerLibrary,
    compiler: &HostCompiler,
    archive: &Path,
    shortfall: &Shortfall,
) -> Finding {
    let message = format!("linking the lib{} of {compiler} statically", library.name);
    Finding::remark(Code::Choice, message)
        .about(archive)
        .note(evidence(library, shortfall))
}

/// `unresolved-symbol`, for a shortfall that no file of the compiler's can mend.
///
/// The script may link any other library than libstdc++ by itself, and a run path may lead the
/// loader to a newer copy, so those are warnings.
pub fn compiler_library_lacking(
    library: &CompilerLibrary,
    compiler: &HostCompiler,
    shortfall: &Shortfall,
) -> Finding {
    let is_certain = library.name == CXX_LIBRARY && shortfall.taker != Taker::Loader;
    let level = if is_certain {
        Level::Error
    } else {
        Level::Warning
    };
    let message = format!(
        "the code needs the lib{} of {compiler}, which the program would not get",
        library.name
    );
    let finding = Finding::new(Code::UnresolvedSymbol, level, message)
        .note(evidence(library, shortfall))
        .help("set `CUDALOCK_CCBIN` to an older compiler, such as the system's `g++`");
    if library.must_load_first {
        return finding;
    }
    finding.help(format!(
        "or install that compiler's `lib{}.a`, which cudalock then links",
        library.name
    ))
}

/// `unresolved-symbol`, for a library that is not installed. The script may link another that has
/// the same functions, such as Intel's OpenMP library, so this is a warning.
pub fn compiler_library_absent(
    library: &CompilerLibrary,
    compiler: &HostCompiler,
    needed: &[&str],
) -> Finding {
    let name = library.name;
    let message =
        format!("the code needs lib{name}, which neither {compiler} nor rustc's linker has");
    let names = text::first_few(needed.iter().map(|name| format!("`{name}`")), 3);
    Finding::warning(Code::UnresolvedSymbol, message)
        .note(format!("the objects call {}", names.join(", ")))
        .help(format!(
            "install the compiler's package of lib{name}, or drop the flag that needs it"
        ))
}

/// The warning for a sanitizer's library, which ends any process that does not load it first.
pub fn must_load_first(library: &CompilerLibrary, path: &Path) -> Finding {
    let message = format!(
        "the code needs lib{}, which works only as the first library of a process",
        library.name
    );
    Finding::warning(Code::LibraryNotFound, message)
        .note("it is linked, but it comes too late in a shared library, or after another crate's libraries")
        .help(
            Remedy::new(format!("run with `LD_PRELOAD={}`", text::shell_word(path.display())))
                .implying(Step::Set("LD_PRELOAD", path.into())),
        )
}

/// The warning for one of clang's sanitizers, whose libraries only clang itself can link.
pub fn sanitizer_not_linked(library: &CompilerLibrary) -> Finding {
    let message = format!(
        "the code needs clang's {} library, which this build does not link",
        library.name
    );
    Finding::warning(Code::UnresolvedSymbol, message)
        .help("give the same `-fsanitize=` to the link: `RUSTFLAGS=\"-Clinker=clang -Clink-arg=-fsanitize=..\"`")
}

/// The note that `-flto` has no effect.
pub fn lto_turned_off() -> Finding {
    Finding::remark(Code::Choice, "host code is compiled without `-flto`")
        .note("rustc's lld cannot read such objects, and no linker can join two that hold kernels")
}

/// The note for objects whose symbols cannot be read.
pub fn lto_not_judged(source: &Path) -> Finding {
    let message = format!(
        "{} was compiled with `-flto`, so its symbols are not checked",
        source.display()
    );
    Finding::remark(Code::NotJudged, message)
        .about(source)
        .help("if the link fails, compile it with `-Xcompiler -fno-lto`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::labels;

    #[test]
    fn device_code_is_too_large_from_2_gib_in_all() {
        let sizes = |second| vec![(1 << 30, Path::new("a.cu")), (second, Path::new("b.cu"))];
        assert_eq!(code_too_large(sizes((1 << 30) - 1)), None);
        assert_eq!(
            labels(code_too_large(sizes(1 << 30))),
            ["error[code-too-large]"]
        );
    }

    #[test]
    fn only_a_hidden_template_is_certainly_undefined() {
        for (symbol, is_hidden, expected) in [
            ("_Z4fillIfEvPT_", true, Some("error[unresolved-symbol]")),
            ("_Z4fillIfEvPT_", false, Some("warning[unresolved-symbol]")),
            ("_Z5twicei", true, Some("warning[unresolved-symbol]")),
            ("_ZN3ops5twiceEi", false, Some("warning[unresolved-symbol]")),
            ("_ZN2at5emptyEi", false, Some("note[not-judged]")),
            ("twice", true, None),
        ] {
            let source = Path::new("k.cu");
            let found = undefined(
                &[Undefined {
                    symbol,
                    source,
                    is_hidden,
                }],
                &["ops"].into(),
                false,
            );
            assert_eq!(labels(found), Vec::from_iter(expected), "{symbol}");
        }
    }

    #[test]
    fn two_libraries_cannot_both_hold_the_device_runtime() {
        let judge = |symbol| {
            let sources = [Path::new("a.cu"); 2];
            labels(defined_by_two_libraries(
                ["a", "b"],
                &[Duplicate { symbol, sources }],
            ))
        };
        assert_eq!(judge("launch"), ["warning[duplicate-symbol]"]);
        let registration = "__cudaRegisterLinkedBinary_f4510a67_22_cuda_device_runtime_cu_3ecce0c0";
        assert_eq!(judge(registration), ["error[duplicate-symbol]"]);
    }
}
