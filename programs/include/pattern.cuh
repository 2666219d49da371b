// Filling and verifying buffers too large to read back. oracles/pattern.py is the model; programs/pattern.py the driver.
#pragma once

// Every 8-byte word differs from every other, so a word that lands in the wrong place shows.
__device__ inline u64 pattern_word(u64 key, u64 index) {
    const u64 x = (key + index) * 0x9E3779B97F4A7C15ull;
    return x ^ (x >> 29);
}

// Both take 16 bytes a thread a round, from a 16-byte-aligned address.
extern "C" __global__ void pattern_fill(ulonglong2 *pairs, u64 count, u64 key) {
    for (u64 at = thread_index(); at < count; at += thread_count())
        pairs[at] = make_ulonglong2(pattern_word(key, 2 * at), pattern_word(key, 2 * at + 1));
}

// report: how many pairs are wrong, the first wrong pair, and how many blocks looked.
extern "C" __global__ void pattern_verify(const ulonglong2 *pairs, u64 count, u64 key, u64 *report) {
    u64 wrong = 0, first = ~0ull;
    for (u64 at = thread_index(); at < count; at += thread_count()) {
        const ulonglong2 pair = pairs[at];
        if (pair.x != pattern_word(key, 2 * at) || pair.y != pattern_word(key, 2 * at + 1)) {
            if (!wrong++) first = at;
        }
    }
    if (wrong) {
        atomicAdd(&report[0], wrong);
        atomicMin(&report[1], first);
    }
    if (threadIdx.x == 0) atomicAdd(&report[2], 1ull);
}
