#include "pattern.cuh"

// The inverse of pattern_word(key, index).
__device__ inline u64 pattern_index(u64 key, u64 word) {
    return (word ^ (word >> 29) ^ (word >> 58)) * 0xF1DE83E19937733Dull - key;
}

// Counts the pairs that came from anywhere in the first `words` words of the pattern. Nothing else leaves the device.
// report: that count, and how many blocks looked.
extern "C" __global__ void search(const ulonglong2 *pairs, u64 count, u64 key, u64 words, u64 *report) {
    u64 found = 0;
    for (u64 at = thread_index(); at < count; at += thread_count()) {
        const ulonglong2 pair = pairs[at];
        const u64 index = pattern_index(key, pair.x);
        found += index < words && pair.y == pattern_word(key, index + 1);
    }
    if (found) atomicAdd(&report[0], found);
    if (threadIdx.x == 0) atomicAdd(&report[1], 1ull);
}
