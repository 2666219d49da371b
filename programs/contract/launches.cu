#include "../ordering/slow_step.cuh"

// The parameters' sizes and alignments are repeated in oracles/contract/launches.py.
template <int SIZE, int ALIGNMENT> struct alignas(ALIGNMENT) Bytes {
    u8 at[SIZE];
};

template <class... Each> __device__ void echo(u8 *out, const Each &...each) {
    ((memcpy(out, &each, sizeof each), out += sizeof each), ...);
}

extern "C" __global__ void mixed(u8 a, u8 *out, u16 b, Bytes<3, 1> c, float d, u8 e, double f, Bytes<6, 2> g,
                                 Bytes<32, 16> h, u8 i, Bytes<12, 4> j, Bytes<24, 8> k, Bytes<257, 1> l) {
    echo(out, a, b, c, d, e, f, g, h, i, j, k, l);
}

// As a kernel that takes a tensor map is.
extern "C" __global__ void aligned(u8 a, u8 *out, Bytes<128, 64> b, u8 c, Bytes<32, 32> d) { echo(out, a, b, c, d); }

#define X4(p) p##0, p##1, p##2, p##3
#define X16(p) X4(p##0), X4(p##1), X4(p##2), X4(p##3)
#define X64(p) X16(p##0), X16(p##1), X16(p##2), X16(p##3)
#define X256(p) X64(p##0), X64(p##1), X64(p##2), X64(p##3)
extern "C" __global__ void many(u8 a, u8 *out, X256(u16 b)) { echo(out, a, X256(b)); }

__device__ u32 launches;
extern "C" __global__ void bare() { launches++; }

// A slow step that waits for the kernel before it, and lets the one after it start early.
extern "C" __global__ void dependent(volatile u32 *x, u32 key, u64 nanoseconds) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
    const u32 before = x[thread_index()];
    linger(nanoseconds);
    x[thread_index()] = stepped(before, key);
}
