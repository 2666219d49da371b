// Included before every program's source.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// This thread's place in a one-dimensional launch, and the launch's size.
__device__ inline u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

__device__ inline u64 device_nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Behind Gpu.stall(). The count of rounds ends it even on a device whose clock stands still.
extern "C" __global__ void gpuvet_stall(u64 nanoseconds) {
    const u64 start = device_nanoseconds();
#pragma unroll 1
    for (u64 round = 0; round < nanoseconds / 4; round++)
        if (device_nanoseconds() - start >= nanoseconds) break;
}

// Behind --canary. The address is a plain number, so that a layer that rewrites pointers cannot mend it.
extern "C" __global__ void gpuvet_canary(u64 address, u32 known, u32 *counts) {
    atomicAdd(&counts[0], 1);
    if (*(volatile u32 *)address != known) atomicAdd(&counts[1], 1);
}
