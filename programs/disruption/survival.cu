#include "../ordering/slow_step.cuh"
#include "pattern.cuh"

__device__ u32 global_words[1 << 14];
__constant__ u32 constants[256];

// Rounds with different keys do not commute. It lingers, so that a disruption finds values in its registers.
extern "C" __global__ void churn(volatile u32 *x, u32 multiplier, u32 key, u64 *count, u64 nanoseconds) {
    const u32 before = x[thread_index()];
    linger(nanoseconds);
    x[thread_index()] = before * multiplier + key;
    if (thread_index() == 0) ++*count;
}

extern "C" __global__ void step_global(u32 key) {
    global_words[thread_index()] = stepped(global_words[thread_index()], key);
}

extern "C" __global__ void read_constants(u32 *out) { out[thread_index()] = constants[thread_index()]; }

extern "C" __global__ void read_texture(u32 *out, u64 texture) {
    out[thread_index()] = tex1Dfetch<u32>(texture, (int)thread_index());
}
