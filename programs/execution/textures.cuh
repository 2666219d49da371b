// Reading through texture objects, and reading and writing through surface objects.
#pragma once

extern "C" __global__ void fetch(u32 *out, u64 texture, const int *places) {
    out[thread_index()] = tex1Dfetch<u32>(texture, places[thread_index()]);
}

extern "C" __global__ void sample_2d(float *out, u64 texture, const float4 *places) {
    const float4 at = places[thread_index()];
    out[thread_index()] = tex2D<float>(texture, at.x, at.y);
}

extern "C" __global__ void sample_3d(float *out, u64 texture, const float4 *places) {
    const float4 at = places[thread_index()];
    out[thread_index()] = tex3D<float>(texture, at.x, at.y, at.z);
}

extern "C" __global__ void sample_layered(float *out, u64 texture, const float4 *places) {
    const float4 at = places[thread_index()];
    out[thread_index()] = tex2DLayered<float>(texture, at.x, at.y, (int)at.z);
}

// A block for each row.
extern "C" __global__ void add_to_surface(u64 surface, float amount) {
    const int x = threadIdx.x * sizeof(float), y = blockIdx.x;
    surf2Dwrite(surf2Dread<float>(surface, x, y) + amount, surface, x, y);
}
