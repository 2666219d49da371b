#include "../graphs/graphs.cuh"

extern "C" __global__ void cluster_size(u32 *out) {
#if __CUDA_ARCH__ >= 900
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(*out));
#endif
}
