//! A failed compile: nvcc's own words, and the cause where it is a known one.

use std::path::Path;

use crate::model::libraries::{self, LibraryPackage};
use crate::model::{Arch, Capability, Code, Finding, Suffix, Targets, Toolkit, known, text};
use crate::rules::remedies::{get_nvcc, how_to_fetch};
use crate::toolkit::rules::with_mismatched_parts;

/// Words in a compiler's output, and what to do about them.
const REMEDIES: [(&[&str], &str); 7] = [
    (
        &DISK_FULL_PHRASES,
        "the disk is full: free some space, and build again",
    ),
    (
        &["Unknown option"],
        "`.flag()` takes nvcc's flags; pass the host compiler's as `.flag(\"-Xcompiler=-march=native\")`",
    ),
    (
        &["Unresolved extern function"],
        "device code calls into another file: add `.rdc(true)`",
    ),
    (
        &[
            "nv/target: No such file",
            "cub/cub.cuh: No such file",
            "thrust/device_vector.h: No such file",
        ],
        "the toolkit lacks CCCL: install `nvidia-cuda-cccl` with pip, or `cuda-cccl` with conda",
    ),
    (
        &["cannot execute 'cc1plus'"],
        "the host compiler has no C++ support: install `g++`",
    ),
    (
        &["unsupported GNU version", "unsupported clang version"],
        "set `CUDALOCK_CCBIN` to an older host compiler",
    ),
    (
        &["/Zc:preprocessor"],
        "add `.flag(\"-Xcompiler=/Zc:preprocessor\")`",
    ),
];

const DISK_FULL_PHRASES: [&str; 2] = ["No space left on device", "Disk quota exceeded"];

/// Words with which a stage of nvcc says that the code is not for the target.
const WRONG_TARGET_PHRASES: [&str; 6] = [
    "not supported on .target",
    "requires .target",
    "only supported for sm_",
    "cannot be compiled for architecture",
    "not supported for this GPU architecture",
    "only supported for architecture",
];

/// CUDA's headers hide what a target lacks, so the front end only misses a name. Each row has the
/// first capability with a feature, and pieces of the error that an older target gets.
const HIDDEN_FEATURES: [(u32, &[&str]); 19] = [
    (90, &["has no member", "this_cluster"]),
    (90, &["has no member", "cluster_group"]),
    (90, &["identifier \"__cluster", "is undefined"]),
    (90, &["__cluster_dims__ is not supported"]),
    (90, &["has no member \"cp_async_bulk_"]),
    (90, &["\"atomicAdd\"", "(float2 *, float2)"]),
    (90, &["\"atomicAdd\"", "(float4 *, float4)"]),
    (80, &["incomplete type", "wmma::fragment<", "__nv_bfloat16"]),
    (
        80,
        &["incomplete type", "wmma::fragment<", "8, 8, 4, double"],
    ),
    (
        80,
        &["must be a class or namespace name", "precision::tf32"],
    ),
    (80, &["__float_to_tf32\""]),
    (80, &["identifier \"__reduce_", "_sync\" is undefined"]),
    (80, &["identifier \"__nv_associate_access_property"]),
    (80, &["\"atomicAdd\"", "argument types are: (__nv_bfloat16"]),
    (70, &["must be a class or namespace name", "wmma::"]),
    (70, &["identifier \"__match_a", "is undefined"]),
    (70, &["identifier \"__nanosleep\" is undefined"]),
    (61, &["identifier \"__dp", "a\" is undefined"]),
    (60, &["\"atomicAdd\"", "(double *, double)"]),
];

/// What a compiler or its shell prints when the system kills one of its stages.
const OUT_OF_MEMORY_PHRASES: [&str; 5] = [
    "Killed",
    "died due to signal 9",
    "out of memory",
    "virtual memory exhausted",
    "std::bad_alloc",
];

/// `compile-failed`, with nvcc's output and any known cause. `status` says how nvcc ended, and
/// `killed` whether that was by SIGKILL.
pub fn compile_failed(
    source: &Path,
    targets: &Targets,
    toolkit: &Toolkit,
    status: &str,
    killed: bool,
    output: &str,
) -> Finding {
    let message = format!(
        "nvcc {} could not compile {} ({status})",
        toolkit.release,
        source.display()
    );
    let finding = Finding::error(Code::CompileFailed, message)
        .about(source)
        .quoting(output);
    let output_has_any = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));

    if killed || ran_out_of_memory(output) {
        return finding
            .note("the compiler was killed, which nearly always means that memory ran out; large files take 3 to 5 GB for each target in progress")
            .help("run one compiler at a time with `cargo build -j1`, or give the machine or container more memory");
    }
    let clash = known::GLIBC_CLASHES
        .iter()
        .filter(|(function, _, fixed)| {
            toolkit.release < *fixed && output.contains(&format!("\"{function}"))
        })
        .max_by_key(|(.., fixed)| *fixed);
    if output.contains("exception specification")
        && let Some((function, (major, minor), fixed)) = clash
    {
        return finding
            .note(format!("glibc {major}.{minor} and later declare `{function}` differently from the headers of CUDA {}; your code is not the cause", toolkit.release))
            .help(get_nvcc(*fixed).after(format!("CUDA {fixed} is the first release that works: ")));
    }
    let remedies = REMEDIES
        .iter()
        .filter(|(phrases, _)| output_has_any(phrases))
        .map(|(_, remedy)| (*remedy).to_owned());
    let finding = with_needed_target(finding.with_remedies(remedies), source, targets, output);
    with_mismatched_parts(with_missing_package(finding, toolkit, output), toolkit)
}

/// What stands before and after the name of a missing header, for gcc, clang and MSVC.
const MISSING_HEADER_PHRASES: [(&str, &str); 3] = [
    ("fatal error: ", ": No such file"),
    ("fatal error: '", "' file not found"),
    ("Cannot open include file: '", "'"),
];

/// The headers that a compiler's `output` says are missing, and that are in a known package.
fn missing_headers(output: &str) -> impl Iterator<Item = (&str, &'static LibraryPackage)> {
    output.lines().filter_map(|line| {
        MISSING_HEADER_PHRASES.iter().find_map(|(before, after)| {
            let (header, _) = line.split_once(before)?.1.split_once(after)?;
            Some((header, libraries::package_with_header(header)?))
        })
    })
}

fn with_missing_package(finding: Finding, toolkit: &Toolkit, output: &str) -> Finding {
    let Some((header, package)) = missing_headers(output).next() else {
        return finding;
    };
    if libraries::is_dropped_nvtx(header, toolkit.release) {
        return finding.help(format!(
            "CUDA {} has only NVTX 3, which needs no library: include `nvtx3/{header}`",
            toolkit.release
        ));
    }
    let finding = finding.note(format!(
        "`{header}` comes with {}, which is installed apart from nvcc",
        package.name
    ));
    if !package.follows_release() {
        return finding.help(
            "give `.include()` the `include` folder of your own copy, or of `cudalock::Build::cutlass_dir()`",
        );
    }
    finding
        .with_remedies(how_to_fetch(package, toolkit.release))
        .help("if you have it elsewhere, give its headers' folder to `.include()`")
}

fn ran_out_of_memory(output: &str) -> bool {
    // Compilers quote the source on indented lines, and it may hold the same words.
    output.lines().any(|line| {
        !line.starts_with(' ')
            && OUT_OF_MEMORY_PHRASES
                .iter()
                .any(|phrase| line.contains(phrase))
    })
}

/// Whether a failed compile is nvcc's verdict on the code, which it would give again, and not a
/// fault of the machine.
pub fn refuses_code(failure: &Finding) -> bool {
    let output = failure.output().unwrap_or_default();
    (output.contains("error") || output.contains("fatal"))
        && !ran_out_of_memory(output)
        && !DISK_FULL_PHRASES
            .iter()
            .any(|phrase| output.contains(phrase))
}

/// The newest capability that the errors in `output` ask for.
fn needed_capability(output: &str) -> Option<Arch> {
    let mut needed = None;
    // The front end goes on with an error on the line below: `argument types are: ...`.
    for (start, _) in output.match_indices("error") {
        let mut lines = output[start..].lines();
        let error = [lines.next(), lines.next()]
            .map(Option::unwrap_or_default)
            .concat();
        for (number, pieces) in HIDDEN_FEATURES {
            if pieces.iter().all(|piece| error.contains(piece)) {
                needed = needed.max(Some(Capability::from_number(number).into()));
            }
        }
        // ptxas says `Feature '.m16n8k16' requires .target sm_80 or higher`.
        let named = error.split_once("requires .target ");
        needed = needed.max(named.and_then(|(_, rest)| Arch::parse(rest.split(' ').next()?)));
    }
    needed
}

/// Adds the targets that are too old for the code and the call that leaves them out, if that is why
/// the compile failed.
fn with_needed_target(finding: Finding, source: &Path, targets: &Targets, output: &str) -> Finding {
    let virtuals = targets.virtuals();
    let lowest = virtuals.first().map(|arch| arch.capability);
    let is_lacked = |needed: &Arch| lowest.is_some_and(|lowest| lowest < needed.capability);
    if let Some(needed) = needed_capability(output).filter(is_lacked) {
        let too_old = virtuals
            .iter()
            .filter(|arch| arch.capability < needed.capability);
        let limit = match needed.suffix {
            Suffix::None => format!(">={needed}"),
            _ => needed.to_string(),
        };
        return finding
            .note(format!(
                "the code uses a feature of compute capability {needed}, and is compiled for {}",
                text::join(too_old, ", ")
            ))
            .help(format!(
                "say which GPUs the code is for, with `.supported_archs({limit:?})` or `.file_for({source:?}, {limit:?})`"
            ));
    }
    if !WRONG_TARGET_PHRASES
        .iter()
        .any(|phrase| output.contains(phrase))
    {
        return finding;
    }
    finding
        .note(format!("it is compiled for {}", text::join(virtuals, ", ")))
        .help("say which GPUs the code is for, as in `.supported_archs(\">=8.0\")` or `.file_for(path, \"9.0a\")`")
}

/// The packages whose headers the failed compiles among `findings` lacked. CUTLASS is not one, since a
/// project that lacks it has most often lost a copy of its own, of another version.
pub fn lacking_packages<'a>(
    findings: impl Iterator<Item = &'a Finding>,
) -> Vec<&'static LibraryPackage> {
    let mut packages = Vec::new();
    for finding in findings.filter(|finding| finding.kind() == Code::CompileFailed) {
        for (_, package) in missing_headers(finding.output().unwrap_or_default()) {
            if package.follows_release() && !packages.contains(&package) {
                packages.push(package);
            }
        }
    }
    packages
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{targets, toolkit};

    fn failure(list: &str, output: &str) -> Finding {
        let source = Path::new("k.cu");
        compile_failed(source, &targets(list), &toolkit("13.0"), "1", false, output)
    }

    #[test]
    fn a_missing_feature_is_blamed_only_on_a_target_that_lacks_it() {
        for (output, limit) in [
            (
                "k.cu(9): error: identifier \"__reduce_add_sync\" is undefined",
                ">=8.0",
            ),
            (
                "k.cu(9): error: no instance of overloaded function \"atomicAdd\" matches the argument list\n   argument types are: (float2 *, float2)",
                ">=9.0",
            ),
            (
                "k.cu(9): error: namespace \"cooperative_groups\" has no member \"this_cluster\"",
                ">=9.0",
            ),
        ] {
            let finding = failure("7.5;9.0", output);
            assert!(
                finding.notes()[0].ends_with("compiled for 7.5"),
                "{finding}"
            );
            assert!(finding.help_lines()[0].contains(limit), "{finding}");
            assert!(failure("9.0", output).help_lines().is_empty(), "{output}");
        }
        let typo = "k.cu(1): error: identifier \"x\" is undefined\n  __reduce_add_sync(1, x);";
        assert!(failure("7.5", typo).help_lines().is_empty());
    }

    #[test]
    fn a_missing_header_is_known_by_its_whole_name_in_any_compilers_words() {
        for (line, package) in [
            (
                "k.cu:1:10: fatal error: cublas_v2.h: No such file or directory",
                Some("cublas"),
            ),
            (
                "k.cu:1:10: fatal error: 'nvtx3/nvtx3.hpp' file not found",
                Some("nvtx"),
            ),
            (
                "k.cu(1): fatal error C1083: Cannot open include file: 'curand_kernel.h': No such file",
                Some("curand"),
            ),
            (
                "k.cu:1:10: fatal error: cublas_utils.h: No such file or directory",
                None,
            ),
            (
                "k.cu:1:10: fatal error: my/cudnn.h: No such file or directory",
                None,
            ),
        ] {
            let found = missing_headers(line).next();
            assert_eq!(found.map(|(_, package)| package.name), package, "{line}");
        }
    }

    #[test]
    fn a_header_that_the_release_dropped_is_not_offered_for_fetching() {
        let output = "k.cu:1:10: fatal error: nvToolsExt.h: No such file or directory";
        let finding = failure("9.0", output);
        assert_eq!(finding.help_lines().len(), 1);
        assert!(finding.help_lines()[0].ends_with("`nvtx3/nvToolsExt.h`"));
    }

    #[test]
    fn a_fault_of_the_machine_is_no_verdict_on_the_code() {
        let refuses = |output| refuses_code(&failure("9.0", output));
        assert!(refuses(
            "ptxas k.ptx, line 9; error : Instruction 'wgmma.fence' not supported"
        ));
        assert!(!refuses("nvcc error : 'cicc' died due to signal 9"));
        assert!(!refuses("fatal error: No space left on device"));
        assert!(!refuses(""));
    }
}
