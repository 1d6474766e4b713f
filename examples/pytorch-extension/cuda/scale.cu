#include <cuda_runtime.h>

__global__ void scale_kernel(float *values, size_t count, float factor) {
    size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (index < count) values[index] *= factor;
}

// Queues the scaling of `count` numbers in device memory. Returns CUDA's status.
extern "C" int launch_scale(float *values, size_t count, float factor, cudaStream_t stream) {
    constexpr unsigned block = 256;
    if (count == 0) return cudaSuccess;
    scale_kernel<<<(count + block - 1) / block, block, 0, stream>>>(values, count, factor);
    return cudaGetLastError();
}
