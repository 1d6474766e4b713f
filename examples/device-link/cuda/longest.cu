#include "collatz.cuh"

__device__ unsigned most_steps;

// Calls a function of another file, which is what the device link is for.
__global__ void longest_kernel() {
    atomicMax(&most_steps, collatz_steps(1 + blockIdx.x * blockDim.x + threadIdx.x));
}

// Finds the longest sequence that starts from 1 to 1,000,000. Returns CUDA's status.
extern "C" int longest(unsigned *steps) {
    longest_kernel<<<4000, 250>>>();
    if (cudaError_t status = cudaGetLastError()) return status;
    return cudaMemcpyFromSymbol(steps, most_steps, sizeof *steps);
}
