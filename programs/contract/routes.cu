#include "step.cuh"

__device__ u32 counter[3];
