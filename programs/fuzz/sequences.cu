// One thread a byte, on a grid that lies along any one axis. Their first four arguments are the same.

__device__ inline u32 place() { return (blockIdx.x + blockIdx.y + blockIdx.z) * blockDim.x + threadIdx.x; }

__device__ inline u8 pattern(u32 i) {
    const u32 x = i * 2654435761u;
    return (x ^ x >> 15) * 2654435761u >> 24;
}

extern "C" __global__ void paint(u8 *dst, const u8 *, u32 size, u32 key) {
    const u32 i = place();
    if (i < size) dst[i] = pattern(key + i);
}

struct Table {
    u8 bytes[4000];
};

// From a large parameter, read backwards so that even one thread needs its last byte.
extern "C" __global__ void spell(u8 *dst, const u8 *, u32 size, u32, const Table table) {
    const u32 i = place();
    if (i < size) dst[i] = table.bytes[3999 - i % 4000];
}

// By way of the far end of 64 KiB of dynamic shared memory.
extern "C" __global__ void stage(u8 *dst, const u8 *, u32 size, u32 key) {
    extern __shared__ u8 room[];
    volatile u8 *own = room + 65535 - threadIdx.x;
    const u32 i = place();
    *own = pattern(key + i);
    if (i < size) dst[i] = *own;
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
