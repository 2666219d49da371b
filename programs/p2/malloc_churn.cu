// It counts right bytes, not wrong ones, so that a kernel that never ran cannot pass.
extern "C" __global__ void count_intact(u32 *intact, const u8 *buffer, u64 size, u8 fill) {
    if (buffer[(size - 1) * threadIdx.x / (blockDim.x - 1)] == fill) atomicAdd(intact, 1);
}
