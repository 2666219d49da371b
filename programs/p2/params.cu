// Each kernel writes out its arguments, widened to 64 bits.
template <typename T> __device__ u64 raw(T value) { return value; }
__device__ u64 raw(float value) { return __float_as_uint(value); }
__device__ u64 raw(double value) { return __double_as_longlong(value); }

template <typename... T> __device__ u64 *put(u64 *out, T... values) {
    ((*out++ = raw(values)), ...);
    return out;
}

extern "C" __global__ void widths(signed char a, u8 b, short c, u16 d, int e, u32 f, long long g, u64 h, float i,
                                  double j, u64 *out) {
    put(out, a, b, c, d, e, f, g, h, i, j);
}

extern "C" __global__ void alignment(u8 a, u64 b, u8 c, u16 d, u8 e, double f, u16 g, u32 h, u8 i, float j, u64 k,
                                     u8 l, u64 *out) {
    put(out, a, b, c, d, e, f, g, h, i, j, k, l);
}

#define TIMES4(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define TIMES16(X, n) TIMES4(X, n##0) TIMES4(X, n##1) TIMES4(X, n##2) TIMES4(X, n##3)
#define TIMES64(X) TIMES16(X, 0) TIMES16(X, 1) TIMES16(X, 2) TIMES16(X, 3)
#define DECLARE(n) u32 a##n, u8 b##n, u64 c##n, u16 d##n,
#define PUT(n) out = put(out, a##n, b##n, c##n, d##n);
extern "C" __global__ void many(TIMES64(DECLARE) u64 *out) { TIMES64(PUT) }

struct Inner {
    u8 tag;
    u64 wide;
    u16 half;
};
struct Outer {
    u16 first;
    Inner inner;
    u8 bytes[3];
    u32 word;
};

extern "C" __global__ void structs(u8 before, Outer s, u8 after, uint4 v, u64 *out) {
    out = put(out, before, s.first, s.inner.tag, s.inner.wide, s.inner.half, s.bytes[0], s.bytes[1], s.bytes[2]);
    put(out, s.word, after, v.x, v.y, v.z, v.w);
}

template <int N> struct Bytes {
    u8 at[N];
};
#define BLOCK(size)                                                           \
    extern "C" __global__ void block##size(u8 *out, const Bytes<size - 8> bytes) { \
        if (thread_index() < size - 8) out[thread_index()] = bytes.at[thread_index()]; \
    }
BLOCK(264)
BLOCK(1032)
BLOCK(4096)

extern "C" __global__ void store(u64 *place, u64 value) { *place = value; }
