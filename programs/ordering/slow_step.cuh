#pragma once
#include "step.cuh"

// The count of rounds ends it even on a device whose clock stands still.
__device__ inline void linger(u64 nanoseconds) {
    const u64 start = device_nanoseconds();
#pragma unroll 1
    for (u64 round = 0; round < nanoseconds / 4; round++)
        if (device_nanoseconds() - start >= nanoseconds) break;
}

// Reads early and writes late, so that it goes wrong whether it overlaps earlier work or later work.
extern "C" __global__ void slow_step(volatile u32 *x, u32 key, u64 n, u64 nanoseconds) {
    const u64 at = thread_index();
    if (at >= n) return;
    const u32 before = x[at];
    linger(nanoseconds);
    x[at] = stepped(before, key);
}
