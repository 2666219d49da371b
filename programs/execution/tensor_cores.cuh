// c += a * b for one warp, with a in rows and b in columns.
#pragma once

#if __CUDA_ARCH__ >= 750
// 16 x 16 halves, by 16 x 16, into floats. These are the instructions behind mma.h, which not every install has whole.
extern "C" __global__ void product_wmma(float *c, const u16 *a, const u16 *b) {
    asm volatile("{ .reg .b32 a<8>, b<8>; .reg .f32 c<8>;\n"
                 "wmma.load.a.sync.aligned.row.m16n16k16.f16 {a0,a1,a2,a3,a4,a5,a6,a7}, [%1], 16;\n"
                 "wmma.load.b.sync.aligned.col.m16n16k16.f16 {b0,b1,b2,b3,b4,b5,b6,b7}, [%2], 16;\n"
                 "wmma.load.c.sync.aligned.row.m16n16k16.f32 {c0,c1,c2,c3,c4,c5,c6,c7}, [%0], 16;\n"
                 "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {c0,c1,c2,c3,c4,c5,c6,c7},"
                 " {a0,a1,a2,a3,a4,a5,a6,a7}, {b0,b1,b2,b3,b4,b5,b6,b7}, {c0,c1,c2,c3,c4,c5,c6,c7};\n"
                 "wmma.store.d.sync.aligned.row.m16n16k16.f32 [%0], {c0,c1,c2,c3,c4,c5,c6,c7}, 16; }" ::"l"(c),
                 "l"(a), "l"(b)
                 : "memory");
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
