// `extern "C"` keeps the name by which Rust asks for it.
extern "C" __global__ void add_one(float *values, unsigned count) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] += 1;
}
