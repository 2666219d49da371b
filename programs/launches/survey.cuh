#pragma once
#include "step.cuh"

__device__ inline u64 block_number() { return blockIdx.x + (u64)gridDim.x * (blockIdx.y + (u64)gridDim.y * blockIdx.z); }

__device__ inline u64 thread_number() {
    const u32 inside = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    return block_number() * (blockDim.x * blockDim.y * blockDim.z) + inside;
}

// Steps each thread's word by everything that a launch carries: arguments, shape and shared memory.
extern "C" __global__ void survey(u32 *x, u8 small, u64 wide, u16 half, u32 whole) {
    u32 shared_bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    const u32 keys[] = {small,     (u32)wide, (u32)(wide >> 32), half,       whole,      gridDim.x,
                        gridDim.y, gridDim.z, blockDim.x,        blockDim.y, blockDim.z, shared_bytes};
    u32 value = x[thread_number()];
    for (const u32 key : keys) value = stepped(value, key);
    x[thread_number()] = value;
}
