#include "step.cuh"

constexpr u32 FRAME_WORDS = 512, LEVEL_WORDS = 64;

extern "C" __global__ void large_frame(u32 *x) {
    volatile u32 words[FRAME_WORDS];
    words[*x % FRAME_WORDS] = stepped(*x, 1);
    *x = words[*x % FRAME_WORDS];
}

__device__ __noinline__ u32 descend(u32 x, u32 depth) {
    volatile u32 words[LEVEL_WORDS];
    words[x % LEVEL_WORDS] = depth;
    const u32 below = depth > 1 ? descend(x, depth - 1) : x;
    return stepped(below, words[x % LEVEL_WORDS]);
}

// The compiler cannot tell how much stack this takes, so only the context's limit provides it.
extern "C" __global__ void recurse(u32 *x, u32 depth) { *x = descend(*x, depth); }
