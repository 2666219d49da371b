// One thread a byte, on a grid that lies along any one axis. All three take the same arguments.

__device__ inline u32 place() { return (blockIdx.x + blockIdx.y + blockIdx.z) * blockDim.x + threadIdx.x; }

__device__ inline u8 pattern(u32 i) {
    const u32 x = i * 2654435761u;
    return (x ^ x >> 15) * 2654435761u >> 24;
}

extern "C" __global__ void paint(u8 *dst, const u8 *, u32 size, u32 key) {
    const u32 i = place();
    if (i < size) dst[i] = pattern(key + i);
}

// These two give other bytes if they are repeated, or change places.
extern "C" __global__ void stir(u8 *dst, const u8 *, u32 size, u32 key) {
    const u32 i = place();
    if (i < size) dst[i] = 5 * dst[i] + pattern(key + i);
}

extern "C" __global__ void mix(u8 *dst, const u8 *src, u32 size, u32 key) {
    const u32 i = place();
    if (i < size) dst[i] = 5 * dst[i] + pattern(key + i) + src[i];
}
