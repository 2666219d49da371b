#include "../ordering/slow_step.cuh"

// The driver supplies it. One that cannot would refuse the whole module, so these kernels have a file of their own.
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);

extern "C" __global__ void decide(u64 handle, const volatile u32 *value) { cudaGraphSetConditional(handle, *value); }

// Ends a loop after that many rounds, and after 100 whatever its arguments have become.
extern "C" __global__ void count_round(u64 handle, volatile u32 *done, const volatile u32 *rounds) {
    const u32 now = *done + 1;
    *done = now;
    cudaGraphSetConditional(handle, now < *rounds && now < 100);
}
