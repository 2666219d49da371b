// Every kernel strides over its elements with whatever launch it is given, and counts its visits to each.
#define EACH(at, n) for (u64 at = thread_index(); at < n; at += thread_count())

extern "C" __global__ void vote(u32 *votes, const u32 *ballots, u8 *visits, u32 n) {
    EACH(at, n) {
        atomicAdd(&votes[ballots[at]], 1);
        visits[at]++;
    }
}

// The most votes win, and among equals the lowest index.
extern "C" __global__ void find_largest(u64 *largest, const u32 *votes, u8 *visits, u32 n) {
    EACH(at, n) {
        atomicMax(largest, (u64)votes[at] << 32 | ~(u32)at);
        visits[at]++;
    }
}

extern "C" __global__ void mark(u8 *drop, const u32 *votes, const u64 *largest, u32 least, u8 *visits, u32 n) {
    EACH(at, n) {
        drop[at] = votes[at] < least && at != ~(u32)*largest;
        visits[at]++;
    }
}

extern "C" __global__ void compact(u32 *kept, u32 *count, const u8 *drop, u8 *visits, u32 n) {
    EACH(at, n) {
        if (!drop[at]) kept[atomicAdd(count, 1)] = at;
        visits[at]++;
    }
}
