//! Real compiles that take a third of the usual time, and that count as slow on demand.

use cudalock_test_support::real;

use super::*;

/// Shadows the toolkit's header of this name, most of whose cost is C++'s library.
const RUNTIME_HEADER: &str = r#"
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include <crt/host_config.h>
#include <cuda_runtime_api.h>
#include <device_launch_parameters.h>
extern "C" void exit(int) noexcept __attribute__((noreturn));
#ifdef __CUDACC_EXTENDED_LAMBDA__
#include <type_traits>
#include <utility>
struct __device_builtin__ __nv_lambda_preheader_injection {};
#endif
// The stubs of CUDA 13 call these two for `<<<>>>`, which no test here uses.
inline cudaError_t __cudaGetKernel(void *, const void *) { return cudaErrorUnknown; }
inline cudaError_t __cudaLaunchKernel_helper(void *, dim3, dim3, void **, size_t, void *) { return cudaErrorUnknown; }
"#;

/// Keeps the host's versions of CUDA's mathematical functions out, which need that library.
const NO_HOST_MATH: &str = "-Xcompiler=-D__COMMON_FUNCTIONS_H__";

/// A sandbox named `name` whose `k.cu` is yet to be written. `None` if the release cannot be fetched.
pub fn sandbox(name: &str, release: &str) -> Option<Sandbox> {
    let mut sandbox = Sandbox::named(name);
    sandbox
        .set("CUDALOCK_NVCC", real::nvcc(release)?)
        .set("CUDALOCK_ARCHS", "8.0")
        .set("NVCC_APPEND_FLAGS", NO_HOST_MATH)
        .write("cuda_runtime.h", RUNTIME_HEADER);
    Some(sandbox)
}

/// Records every compile so far as slow, so that the next one takes fingerprints.
pub fn record_as_slow(sandbox: &Sandbox) {
    for path in files::glob(&sandbox.root, "target/cudalock-cache/v3/history/*") {
        let record = fs::read_to_string(&path).unwrap();
        let (start, rest) = record.split_once("seconds=").unwrap();
        let rest = rest.split_once('\n').unwrap().1;
        fs::write(path, format!("{start}seconds=9999\n{rest}")).unwrap();
    }
}

/// Builds with nvcc alone and no cache, by a wrapper that refuses to list a compile's stages.
pub fn plain_build(sandbox: &Sandbox, nvcc: &Path, calls: &[&str]) -> Outcome {
    let body = format!("[[ $* != *'--dryrun --keep'* ]] && exec {nvcc:?} \"$@\"");
    let mut command = sandbox.script_command(calls);
    command.env("CUDALOCK_NVCC", sandbox.program("plain-nvcc", &body));
    let outcome = Outcome::of(command.env("CUDALOCK_CACHE", "off"));
    outcome.succeeded().never_says(": building compute_");
    outcome
}

/// The lines that Cargo would show as warnings.
pub fn warnings(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stdout.lines();
    let warnings = lines.filter_map(|line| line.strip_prefix("cargo:warning="));
    warnings.collect()
}
