// Loading one box through a tensor map, and showing the shared memory that it lands in.
#if __CUDA_ARCH__ >= 900
struct alignas(128) TensorMap {
    u64 opaque[16];
};
struct Place {
    int at[5];
    u16 offsets[2];  // of an im2col load
};
enum { ROOM = 4096 };

#define LOAD(form, where)                                                                                              \
    asm volatile("cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes [%0], [%1, " where ";" ::"r"(to),         \
                 "l"(&map), "r"(arrival), "r"(p.at[0]), "r"(p.at[1]), "r"(p.at[2]), "r"(p.at[3]), "r"(p.at[4]),        \
                 "h"(p.offsets[0]), "h"(p.offsets[1])                                                                  \
                 : "memory")
#define TILED(rank, at) LOAD(rank "d.shared::cluster.global", at "], [%2]")
#define IM2COL(rank, at, offsets) LOAD(rank "d.shared::cluster.global.im2col", at "], [%2], " offsets)

// The rank is negative for im2col. `out` comes in poisoned, so bytes that the load leaves alone stay so.
extern "C" __global__ void load_box(const __grid_constant__ TensorMap map, int rank, Place p, u32 bytes, u8 *out) {
    __shared__ alignas(1024) u8 box[ROOM];
    __shared__ u64 barrier;
    const u32 to = __cvta_generic_to_shared(box), arrival = __cvta_generic_to_shared(&barrier);
    for (int at = threadIdx.x; at < ROOM; at += blockDim.x) box[at] = out[at];
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(arrival) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(arrival), "r"(bytes) : "memory");
        if (rank == 1) TILED("1", "{%3}");
        if (rank == 2) TILED("2", "{%3, %4}");
        if (rank == 3) TILED("3", "{%3, %4, %5}");
        if (rank == 4) TILED("4", "{%3, %4, %5, %6}");
        if (rank == 5) TILED("5", "{%3, %4, %5, %6, %7}");
        if (rank == -3) IM2COL("3", "{%3, %4, %5}", "{%8}");
        if (rank == -4) IM2COL("4", "{%3, %4, %5, %6}", "{%8, %9}");
    }
    u32 arrived = 0;
    for (u32 round = 0; round < 1 << 22 && !arrived; round++)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived)
                     : "r"(arrival)
                     : "memory");
    for (int at = threadIdx.x; at < ROOM; at += blockDim.x) out[at] = box[at];
}
#endif
