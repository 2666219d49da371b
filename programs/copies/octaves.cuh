#pragma once
#include "pattern.cuh"

// A block holds `poison`, but for `size` bytes from `start` on: the pattern, begun again after `mask`, or zeros.
__device__ inline unsigned char span_byte(u64 at, u64 start, u64 size, u64 key, u64 mask, u32 poison) {
    if (at - start >= size) return poison;
    const u64 index = (at - start) & mask;
    return key ? pattern_word(key, index / 8) >> index % 8 * 8 : 0;
}

extern "C" __global__ void paint_span(unsigned char *block, u64 n, u64 start, u64 size, u64 key, u64 mask, u32 poison) {
    for (u64 at = thread_index(); at < n; at += thread_count()) block[at] = span_byte(at, start, size, key, mask, poison);
}

// report: how many bytes are right, so that a kernel that never ran cannot pass, and the first wrong one.
extern "C" __global__ void check_span(const unsigned char *block, u64 n, u64 start, u64 size, u64 key, u64 mask,
                                      u32 poison, u64 *report) {
    u64 right = 0, first = ~0ull;
    for (u64 at = thread_index(); at < n; at += thread_count()) {
        if (block[at] == span_byte(at, start, size, key, mask, poison)) right++;
        else first = min(first, at);
    }
    for (int lanes = 16; lanes; lanes /= 2) right += __shfl_down_sync(~0u, right, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(&report[0], right);
    if (first != ~0ull) atomicMin(&report[1], first);
}
