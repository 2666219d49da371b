// Fetching all four channels, through a texture of any geometry.

// The geometries are in the order of the oracle's. A place's last number is a cubemap's layer, or a level of detail.
template <class Texel> __device__ Texel fetch(u64 texture, int geometry, float4 at) {
    switch (geometry) {
    case 0: return tex1D<Texel>(texture, at.x);
    case 1: return tex2D<Texel>(texture, at.x, at.y);
    case 2: return tex3D<Texel>(texture, at.x, at.y, at.z);
    case 3: return tex1DLayered<Texel>(texture, at.x, (int)at.z);
    case 4: return tex2DLayered<Texel>(texture, at.x, at.y, (int)at.z);
    case 5: return texCubemap<Texel>(texture, at.x, at.y, at.z);
    case 6: return texCubemapLayered<Texel>(texture, at.x, at.y, at.z, (int)at.w);
    default: return tex2DLod<Texel>(texture, at.x, at.y, at.w);
    }
}

extern "C" __global__ void fetch_f(float4 *out, u64 texture, int geometry, const float4 *places) {
    out[threadIdx.x] = fetch<float4>(texture, geometry, places[threadIdx.x]);
}

extern "C" __global__ void fetch_u(uint4 *out, u64 texture, int geometry, const float4 *places) {
    out[threadIdx.x] = fetch<uint4>(texture, geometry, places[threadIdx.x]);
}

extern "C" __global__ void fetch_i(int4 *out, u64 texture, int geometry, const float4 *places) {
    out[threadIdx.x] = fetch<int4>(texture, geometry, places[threadIdx.x]);
}

extern "C" __global__ void fetch_byte(u8 *out, u64 texture, int place) { *out = tex1Dfetch<u8>(texture, place); }
