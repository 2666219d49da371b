// c += a * b for one warp, with a in rows and b in columns.
#pragma once

#if __CUDA_ARCH__ >= 750
#include <mma.h>

// 16 x 16 halves, by 16 x 16, into floats, through the WMMA API.
extern "C" __global__ void product_wmma(float *c, const __half *a, const __half *b) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, __half, row_major> left;
    fragment<matrix_b, 16, 16, 16, __half, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, b, 16);
    load_matrix_sync(sum, c, 16, mem_row_major);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);
}

// 16 x 8 halves, by 8 x 8, into floats. Fragments are laid out as the PTX manual gives them.
extern "C" __global__ void product_float16(float2 *c, const u32 *a, const u32 *b) {
    const u32 lane = threadIdx.x;
    float2 top = c[lane], bottom = c[32 + lane];
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(top.x), "+f"(top.y), "+f"(bottom.x), "+f"(bottom.y)
        : "r"(a[lane]), "r"(a[32 + lane]), "r"(b[lane]));
    c[lane] = top;
    c[32 + lane] = bottom;
}

// 8 x 16 signed bytes, by 16 x 8, into integers.
extern "C" __global__ void product_int8(int2 *c, const u32 *a, const u32 *b) {
    const u32 lane = threadIdx.x;
    int2 sum = c[lane];
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(sum.x), "+r"(sum.y)
        : "r"(a[lane]), "r"(b[lane]));
    c[lane] = sum;
}
#endif
