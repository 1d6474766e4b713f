#include "collatz.cuh"

__device__ unsigned collatz_steps(unsigned long long start) {
    unsigned steps = 0;
    for (auto value = start; value > 1; ++steps) value = value % 2 ? 3 * value + 1 : value / 2;
    return steps;
}
