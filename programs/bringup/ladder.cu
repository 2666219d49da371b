extern "C" __global__ void mark(u32 *out, u32 key) { out[threadIdx.x] = threadIdx.x ^ key; }
