constexpr int CHAINS = 8, UNROLLED = 128;

// `one` is a parameter so that the compiler cannot drop the multiplication.
extern "C" __global__ void chains(float *sums, const float *start, const float *addends, float one, u32 rounds) {
    const float addend = addends[threadIdx.x];
    float x[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) x[chain] = start[threadIdx.x * CHAINS + chain];
#pragma unroll 1
    for (u32 done = 0; done < rounds; done += UNROLLED) {
#pragma unroll
        for (int i = 0; i < UNROLLED * CHAINS; i++) x[i % CHAINS] = fmaf(x[i % CHAINS], one, addend);
    }
    float sum = 0;
    for (int chain = 0; chain < CHAINS; chain++) sum += x[chain];
    sums[thread_index()] = sum;
}

extern "C" __global__ void fused(float *out, const float *a, const float *b, const float *c, u32 n) {
    const u64 at = thread_index();
    if (at < n) out[at] = fmaf(a[at], b[at], c[at]);
}
