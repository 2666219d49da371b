#include "../ordering/slow_step.cuh"

// Each block stays for a moment, or the first multiprocessors could run them all.
extern "C" __global__ void where(u32 *out) {
    asm volatile("mov.u32 %0, %%smid;" : "=r"(out[blockIdx.x]));
    linger(20000);
}
