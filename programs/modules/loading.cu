#include "step.cuh"

// The sizes and first values are repeated in oracles/modules/loading.py.
__device__ u32 stamp = 0x5EED1234;  // patched in the image, to make modules that differ in nothing else
__device__ u32 counter = 7;
__device__ u32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
__device__ u32 *fifth_prime = &primes[4];  // the loader must relocate it
__device__ u8 odd[13];
__device__ u32 large[70001];
__constant__ u32 squares[4] = {1, 4, 9, 16};
__constant__ u32 bank[16000];

extern "C" __global__ void mixture(u32 *out, const u32 *in) {
    __shared__ u32 tile[256];
    const u32 at = thread_index();
    tile[threadIdx.x] = in[at];
    __syncthreads();
    const u32 x = tile[255 - threadIdx.x];
    const float quotient = __fdiv_rn((float)(x >> 8), (float)primes[x % 8]);
    out[at] = stepped(__float_as_uint(quotient) + x / *fifth_prime + squares[at % 4], stamp);
}

extern "C" __global__ void tick(u32 *out) { *out = counter = stepped(counter, stamp); }

extern "C" __global__ void read_bank(u32 *out, u32 n) {
    if (thread_index() < n) out[thread_index()] = bank[thread_index()];
}

extern "C" __global__ void step_globals(u32 key) {
    const u32 at = thread_index();
    if (at < 70001) large[at] = stepped(large[at], key);
    if (at < 13) odd[at] += key;
}
