// Correctly rounded operations, one row of `out` for each. The _rn forms are never fused or approximated.
#pragma once

template <typename T, int ROWS> __device__ void put_rows(T *out, const T (&results)[ROWS]) {
    for (int row = 0; row < ROWS; row++) out[row * thread_count() + thread_index()] = results[row];
}

// fma(x, y, -(x * y)) is the product's rounding error, which is zero unless the operation is fused.
extern "C" __global__ void float64(double *out, const double *a, const double *b) {
    const double x = a[thread_index()], y = b[thread_index()], product = __dmul_rn(x, y);
    put_rows(out, {__dadd_rn(x, y), product, __fma_rn(x, y, -product), __fma_rn(x, y, x), __ddiv_rn(x, y),
                   __dsqrt_rn(fabs(x))});
}

extern "C" __global__ void float32(float *out, const float *a, const float *b) {
    const float x = a[thread_index()], y = b[thread_index()], product = __fmul_rn(x, y);
    put_rows(out, {__fadd_rn(x, y), product, __fmaf_rn(x, y, -product), __fmaf_rn(x, y, x), __fdiv_rn(x, y),
                   __fsqrt_rn(fabsf(x))});
}

// Two halves a thread.
extern "C" __global__ void float16(u32 *out, const u32 *a, const u32 *b) {
    const u32 x = a[thread_index()], y = b[thread_index()];
    u32 sum, product, error, fused;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(x), "r"(y));
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(x), "r"(y));
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(error) : "r"(x), "r"(y), "r"(product ^ 0x80008000));
    asm("fma.rn.f16x2 %0, %1, %2, %1;" : "=r"(fused) : "r"(x), "r"(y));
    put_rows(out, {sum, product, error, fused});
}

// The raw bits of each narrowing or rounding conversion.
extern "C" __global__ void convert(u32 *out, const double *in) {
    const double x = in[thread_index()];
    const float single = __double2float_rn(x);
    const int whole = __double2int_rn(x * (1 << 24));
    u16 half;
    float widened;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(single));
    asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"(half));
    put_rows(out, {__float_as_uint(single), (u32)half, __float_as_uint(widened), (u32)whole,
                   __float_as_uint(__int2float_rn(whole)), (u32)__float2int_rz(single)});
}

extern "C" __global__ void integers(u64 *out, const u64 *a, const u64 *b) {
    const u64 x = a[thread_index()], y = b[thread_index()], divisor = y >> y % 61 | 1;
    put_rows(out, {x * y, __umul64hi(x, y), x / divisor, x % divisor, (u64)__popcll(x), (u64)__clzll(divisor)});
}
