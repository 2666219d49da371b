// Copies between global and shared memory that bypass the registers.
#pragma once

__device__ inline u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

#if __CUDA_ARCH__ >= 800
// Each of 128 threads stages 16 bytes, of which only the first `taken` are read and the rest are zero.
extern "C" __global__ void stage(uint4 *out, const uint4 *in, u32 taken) {
    __shared__ uint4 tile[128];
    tile[threadIdx.x] = make_uint4(~0u, ~0u, ~0u, ~0u);
    __syncthreads();
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;" ::"r"(
                     shared_address(&tile[threadIdx.x])),
                 "l"(__cvta_generic_to_global(&in[thread_index()])), "r"(taken)
                 : "memory");
    __syncthreads();
    out[thread_index()] = tile[127 - threadIdx.x];
}
#endif

#if __CUDA_ARCH__ >= 900
struct alignas(128) TensorMap {
    u64 opaque[16];
};
enum { TILE_WIDTH = 32, TILE_HEIGHT = 8 };

// Each block loads a tile through one map, adds to every word, and stores it through the other. A thread a word.
extern "C" __global__ void move_tiles(const __grid_constant__ TensorMap from, const __grid_constant__ TensorMap to,
                                      u32 *sums, u32 amount) {
    __shared__ alignas(128) u32 tile[TILE_WIDTH * TILE_HEIGHT];
    __shared__ u64 barrier;
    const u32 arrival = shared_address(&barrier), x = blockIdx.x * TILE_WIDTH, y = blockIdx.y * TILE_HEIGHT;
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(arrival) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(arrival), "r"((u32)sizeof tile)
                     : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(tile)),
                     "l"(&from), "r"(x), "r"(y), "r"(arrival)
                     : "memory");
    }
    __syncthreads();
    u32 arrived = 0;
    for (u32 round = 0; round < 1 << 22 && !arrived; round++)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived)
                     : "r"(arrival)
                     : "memory");
    atomicAdd(&sums[blockIdx.y * gridDim.x + blockIdx.x], tile[threadIdx.x]);  // shows what lay beyond the edge
    tile[threadIdx.x] += amount;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&to),
                     "r"(x), "r"(y), "r"(shared_address(tile))
                     : "memory");
}
#endif
