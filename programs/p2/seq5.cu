extern "C" __global__ void add(float *sum, const float *x, const float *y, u32 n) {
    const u64 at = thread_index();
    if (at < n) sum[at] = x[at] + y[at];
}

extern "C" __global__ void scale(float *x, float factor, u32 n) {
    const u64 at = thread_index();
    if (at < n) x[at] *= factor;
}

extern "C" __global__ void shift(float *x, float amount, u32 n) {
    const u64 at = thread_index();
    if (at < n) x[at] += amount;
}
