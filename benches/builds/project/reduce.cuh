// A row-wise softmax, of which each source makes a number of variants.
#pragma once

#define TEXT_OF(...) #__VA_ARGS__
#define TEXT(...) TEXT_OF(__VA_ARGS__)

template <typename Join> __device__ float across_warp(float value, Join join) {
    for (int step = 16; step > 0; step /= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

// One warp for each row of 32 * WIDTH values.
template <int ID, int WIDTH> __global__ void softmax(const float *in, float *out, float scale) {
    const int first = blockIdx.x * 32 * WIDTH + threadIdx.x;
    float values[WIDTH], most = -INFINITY, sum = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) most = fmaxf(most, values[i] = in[first + 32 * i] * scale);
    most = across_warp(most, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
    for (int i = 0; i < WIDTH; i++) sum += values[i] = expf(values[i] - most);
    sum = across_warp(sum, [](float a, float b) { return a + b; });
#pragma unroll
    for (int i = 0; i < WIDTH; i++) out[first + 32 * i] = values[i] / sum;
}
