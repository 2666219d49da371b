// c[m][n] = a[m][k] b[k][n], with one square tile of each input in shared memory at a time.
__device__ void tiled(float *c, const float *a, const float *b, u32 m, u32 n, u32 k, float *tiles, u32 side) {
    float *tile_a = tiles, *tile_b = tiles + side * side;
    const u32 x = threadIdx.x, y = threadIdx.y;
    const u32 column = blockIdx.x * side + x, row = blockIdx.y * side + y;
    float sum = 0;
    for (u32 start = 0; start < k; start += side) {
        tile_a[y * side + x] = row < m && start + x < k ? a[row * k + start + x] : 0;
        tile_b[y * side + x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (u32 i = 0; i < side; i++) sum += tile_a[y * side + i] * tile_b[i * side + x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" __global__ void gemm_static(float *c, const float *a, const float *b, u32 m, u32 n, u32 k) {
    __shared__ float tiles[2 * 16 * 16];
    tiled(c, a, b, m, n, k, tiles, 16);
}

extern "C" __global__ void __launch_bounds__(1024)
    gemm_dynamic(float *c, const float *a, const float *b, u32 m, u32 n, u32 k) {
    extern __shared__ float sized_at_launch[];
    tiled(c, a, b, m, n, k, sized_at_launch, blockDim.x);
}

extern "C" __global__ void reduce(u32 *sums, const u32 *x, u32 n) {
    extern __shared__ u32 partial[];
    partial[threadIdx.x] = thread_index() < n ? x[thread_index()] : 0;
    for (u32 half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}
