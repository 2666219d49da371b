// Repeated in oracles/contract/modules.py.
__device__ u32 stamp = 0x5EED1234;
__device__ u32 scalar;
__device__ u32 blank[1100];
__device__ u32 partly[300] = {1, 2, 3};
__device__ __align__(256) u32 aligned[3];
__constant__ u32 blank_constant[70];
__constant__ u32 squares[4] = {1, 4, 9, 16};

__device__ void append(u32 *&out, const u32 *words, u32 bytes) {
#pragma unroll 1
    for (u32 at = 0; at < bytes / 4; at++) *out++ = words[at];
}

extern "C" __global__ void gather(u32 *out) {
    *out++ = stamp;
    *out++ = scalar;
    append(out, blank, sizeof blank);
    append(out, partly, sizeof partly);
    append(out, aligned, sizeof aligned);
    append(out, blank_constant, sizeof blank_constant);
    append(out, squares, sizeof squares);
}
