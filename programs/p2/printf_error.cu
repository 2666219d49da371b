extern "C" __global__ void report(const int *values, u32 n) {
    const u32 at = thread_index();
    if (at >= n) return;
    const int value = values[at];
    printf("gpuvet %04u %d %08x %lld %.2f %s\n", at, value, value, value * 65537LL, value * 0.25, "text");
}

extern "C" __global__ void count_from(u32 *out, u32 first, u32 n) {
    if (threadIdx.x < n) out[threadIdx.x] = first + threadIdx.x;
}
