extern "C" __global__ void locate(u32 *seen, u32 *runs, u32 *dimensions, u32 *outside, u32 width, u32 height,
                                  u32 depth, u32 key) {
    const u32 x = blockIdx.x * blockDim.x + threadIdx.x;
    const u32 y = blockIdx.y * blockDim.y + threadIdx.y;
    const u32 z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x >= width || y >= height || z >= depth) {
        atomicAdd(outside, 1);
        return;
    }
    const u32 at = (z * height + y) * width + x;
    const u32 mine[6] = {threadIdx.x, threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z};
    const u32 whole[6] = {blockDim.x, blockDim.y, blockDim.z, gridDim.x, gridDim.y, gridDim.z};
    atomicAdd(&runs[at], 1);
    for (int i = 0; i < 6; i++) {
        seen[6 * at + i] = mine[i] ^ key;
        if (at == width * height * depth - 1) dimensions[i] = whole[i];
    }
}
