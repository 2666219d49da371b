__global__ void add(u32 *out, const u32 *in, u32 amount, u32 n) {
    if (thread_index() < n) out[thread_index()] = in[thread_index()] + amount;
}
