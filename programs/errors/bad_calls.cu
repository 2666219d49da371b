#include "faulting.cuh"
#include "step.cuh"

extern "C" __global__ void __launch_bounds__(64) bounded(u32 *word) { *word = 0; }
