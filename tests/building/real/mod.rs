//! End to end, on NVIDIA's own toolkits and runtimes.

mod linking;
mod mismatches;
mod text;

/// One launch, in a function that gives the release of the runtime that the process really has.
const KERNEL: &str = r#"
__global__ void fill(int *out) { out[threadIdx.x] = 1; }
extern "C" int runtime_version(int *out) {
    if (out) fill<<<1, 32>>>(out);
    int version = 0;
    cudaRuntimeGetVersion(&version);
    return version;
}
"#;
