#pragma once

// How many steps the Collatz sequence takes from `start`, which is at least 1, down to 1.
__device__ unsigned collatz_steps(unsigned long long start);
