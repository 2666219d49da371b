#include "step.cuh"

// One thread a bin.
extern "C" __global__ void histogram(u32 *counts, const u32 *x, u32 n) {
    __shared__ u32 local[256];
    local[threadIdx.x] = 0;
    __syncthreads();
    if (thread_index() < n) atomicAdd(&local[x[thread_index()] >> 24], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], local[threadIdx.x]);
}

extern "C" __global__ void summarise(u64 *totals, const u32 *x, u32 n) {
    if (thread_index() >= n) return;
    atomicAdd(&totals[0], (u64)x[thread_index()]);
    atomicMax(&totals[1], (u64)x[thread_index()]);
}
