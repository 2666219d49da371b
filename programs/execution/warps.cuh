// What the threads of a warp or a block can learn from each other. One row of `out` for each primitive.
#pragma once

extern "C" __global__ void exchange(u32 *out, const u32 *words) {
    const u32 all = 0xFFFFFFFF, word = words[thread_index()];
    u32 sum = word;
    for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(all, sum, distance);
    const u32 results[] = {
        __shfl_sync(all, word, word % 32),
        __shfl_up_sync(all, word, 3),
        __shfl_down_sync(all, word, 5, 16),
        sum,
        __ballot_sync(all, word & 1),
        (u32)__any_sync(all, word % 32 == 0),
        (u32)__all_sync(all, word % 32 != 0),
        (u32)__syncthreads_count(word & 1),
    };
    for (int row = 0; row < 8; row++) out[row * thread_count() + thread_index()] = results[row];
}

#if __CUDA_ARCH__ >= 700
extern "C" __global__ void match(u32 *out, const u32 *words) {
    out[thread_index()] = __match_any_sync(0xFFFFFFFF, words[thread_index()] % 5);
}
#endif
