#include "pattern.cuh"

// The pattern, begun again every `period` pairs of words.
extern "C" __global__ void fill_periodic(ulonglong2 *pairs, u64 count, u64 key, u64 period) {
    for (u64 at = thread_index(); at < count; at += thread_count())
        pairs[at] = make_ulonglong2(pattern_word(key, at % period * 2), pattern_word(key, at % period * 2 + 1));
}

// report: how many pairs are right, so that a kernel that never ran cannot pass, and the first wrong one.
template <typename Want> __device__ void count_right(const ulonglong2 *pairs, u64 count, u64 *report, Want want) {
    u64 right = 0, first = ~0ull;
    for (u64 at = thread_index(); at < count; at += thread_count()) {
        const ulonglong2 pair = pairs[at], wanted = want(at);
        if (pair.x == wanted.x && pair.y == wanted.y) right++;
        else first = min(first, at);
    }
    for (int lanes = 16; lanes; lanes /= 2) right += __shfl_down_sync(~0u, right, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(&report[0], right);
    if (first != ~0ull) atomicMin(&report[1], first);
}

extern "C" __global__ void count_periodic(const ulonglong2 *pairs, u64 count, u64 *report, u64 key, u64 period) {
    count_right(pairs, count, report, [=](u64 at) {
        return make_ulonglong2(pattern_word(key, at % period * 2), pattern_word(key, at % period * 2 + 1));
    });
}

extern "C" __global__ void count_equal(const ulonglong2 *pairs, u64 count, u64 *report, u64 word) {
    count_right(pairs, count, report, [=](u64) { return make_ulonglong2(word, word); });
}
