__constant__ u32 table[50];

// Gives the size of its dynamic shared memory, and of its cluster. It has 1024 bytes of static shared memory.
__device__ void report(u32 *out) {
    __shared__ volatile u32 tile[256];
    tile[threadIdx.x % 256] = table[threadIdx.x % 50];
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(out[0]));
#if __CUDA_ARCH__ >= 900
    asm("mov.u32 %0, %%cluster_nctaid.x;" : "=r"(out[1]));
    asm("mov.u32 %0, %%cluster_nctaid.y;" : "=r"(out[2]));
    asm("mov.u32 %0, %%cluster_nctaid.z;" : "=r"(out[3]));
#endif
}

extern "C" __global__ void plain(u32 *out) { report(out); }
extern "C" __global__ void __launch_bounds__(96) bounded(u32 *out) { report(out); }
#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2, 1, 3) clustered(u32 *out) { report(out); }
#endif

// Its registers limit its occupancy.
extern "C" __global__ void hungry(volatile u32 *x) {
    u32 held[72];
    for (u32 at = 0; at < 72; at++) held[at] = x[at];
    for (u32 at = 0; at < 72; at++) x[at] = held[71 - at];
}
