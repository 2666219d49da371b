extern "C" __global__ void light(u32 *out) { *out = warpSize; }

extern "C" __global__ void __launch_bounds__(96) bounded(u32 *out) { *out = blockDim.x; }

extern "C" __global__ void with_shared(u32 *out) {
    __shared__ volatile u32 tile[1500];
    tile[*out % 1500] = 1;
    *out = tile[threadIdx.x];
}

extern "C" __global__ void with_local(u32 *out) {
    volatile u32 own[100];
    own[*out % 100] = 1;
    *out = own[threadIdx.x];
}

extern "C" __global__ void dynamic_size(u32 *out) { asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(*out)); }

// Each block stays for a moment, or the first multiprocessors could run them all.
extern "C" __global__ void where(u32 *out) {
    asm volatile("mov.u32 %0, %%smid;" : "=r"(out[blockIdx.x]));
    const u64 start = device_nanoseconds();
#pragma unroll 1
    for (u32 round = 0; round < 100000 && device_nanoseconds() - start < 500000; round++) {}
}
