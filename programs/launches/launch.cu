#include <cooperative_groups.h>

#include "../ordering/slow_step.cuh"
#include "survey.cuh"

namespace cg = cooperative_groups;

// One launch of a chain. The log shows which launch was the first to go wrong.
extern "C" __global__ void link(u32 *state, u32 *log, u32 index) { log[index] = *state = stepped(*state, index); }

// Each block, or each thread, adds its number to one of 256 sums, so one that is lost or repeated shows.
__device__ void enrol(u64 *sums, u64 number) { atomicAdd(&sums[number % 256], number + 1); }

extern "C" __global__ void count_blocks(u64 *sums) {
    if (threadIdx.x == blockDim.x - 1) enrol(sums, block_number());
}
extern "C" __global__ void count_threads(u64 *sums) { enrol(sums, thread_number()); }
extern "C" __global__ void __launch_bounds__(96) count_bounded(u64 *sums) { enrol(sums, thread_number()); }

// report: words that read back wrong, and words that read back right.
extern "C" __global__ void share(u32 *report, u32 words, u32 key) {
    extern __shared__ u32 shared[];
    key += blockIdx.x;
    for (u32 at = threadIdx.x; at < words; at += blockDim.x) shared[at] = stepped(at, key);
    __syncthreads();
    u32 wrong = 0, right = 0;
    for (u32 at = threadIdx.x; at < words; at += blockDim.x) {
        const u32 other = words - 1 - at;
        (shared[other] == stepped(other, key) ? right : wrong)++;
    }
    atomicAdd(&report[0], wrong);
    atomicAdd(&report[1], right);
}

// Fills a private array, and folds it up backwards. `words` is a parameter so that the array cannot be optimised away.
template <int WORDS> __device__ void spill(u32 *x, u32 words) {
    volatile u32 mine[WORDS];
    u32 value = x[thread_index()];
    for (u32 at = 0; at < words; at++) mine[at] = value + at;
    for (u32 at = words; at--;) value = stepped(value, mine[at]);
    x[thread_index()] = value;
}
extern "C" __global__ void local2048(u32 *x, u32 words) { spill<512>(x, words); }
extern "C" __global__ void local65536(u32 *x, u32 words) { spill<16384>(x, words); }
extern "C" __global__ void local520192(u32 *x, u32 words) { spill<130048>(x, words); }

// Each level holds 256 bytes, and with what the compiler adds stays under 512.
__device__ __noinline__ u32 descend(u32 value, u32 depth) {
    volatile u32 frame[64];
    for (u32 at = 0; at < 64; at++) frame[at] = value + at;
    const u32 below = depth > 1 ? descend(stepped(value, depth), depth - 1) : value;
    return stepped(below, frame[below % 64]);
}
extern "C" __global__ void recurse(u32 *x, u32 depth) { x[thread_index()] = descend(x[thread_index()], depth); }

template <int N> struct Keys {
    u32 at[N];
};
#define KEYED(size)                                                                            \
    extern "C" __global__ void keyed##size(u32 *x, const Keys<(size - 8) / 4> keys) {          \
        const u64 at = thread_index();                                                         \
        if (at < (size - 8) / 4) x[at] = stepped(x[at], keys.at[at]);                          \
    }
KEYED(4096)
#if __CUDA_ARCH__ >= 700
KEYED(4100)
KEYED(32764)
#endif

enum { UNDECIDED, ALL_CAME, GAVE_UP };

// Whether every block is resident. All get the same answer, so that no block enters a barrier that cannot open.
__device__ bool all_resident(u32 *arrived, u32 *verdict) {
    __shared__ u32 answer;
    if (threadIdx.x == 0) {
        if (atomicAdd(arrived, 1) + 1 == gridDim.x) atomicCAS(verdict, UNDECIDED, ALL_CAME);
        for (u32 round = 0; round < 1 << 22 && *(volatile u32 *)verdict == UNDECIDED; round++) linger(1000);
        atomicCAS(verdict, UNDECIDED, GAVE_UP);
        answer = *(volatile u32 *)verdict;
    }
    __syncthreads();
    return answer == ALL_CAME;
}

// Each round, every block takes over the word of the next.
extern "C" __global__ void rotate(volatile u32 *ring, u32 *control, u32 rounds) {
    const cg::grid_group grid = cg::this_grid();
    if (!grid.is_valid() || !all_resident(&control[0], &control[1])) return;
    for (u32 round = 0; round < rounds; round++) {
        const u32 next = ring[(blockIdx.x + 1) % gridDim.x];
        grid.sync();
        if (threadIdx.x == 0) ring[blockIdx.x] = stepped(next, round);
        grid.sync();
    }
}

#if __CUDA_ARCH__ >= 900
// Every block reads the shared memory of the next in its cluster.
__device__ void pass_round(u32 *x) {
    __shared__ u32 mine;
    const cg::cluster_group cluster = cg::this_cluster();
    mine = x[block_number()];
    cluster.sync();
    const u32 next = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
    x[block_number()] = stepped(next, cluster.block_rank());
}
extern "C" __global__ void clustered(u32 *x) { pass_round(x); }
extern "C" __global__ void __cluster_dims__(2, 2, 1) clustered_2x2x1(u32 *x) { pass_round(x); }
#endif
