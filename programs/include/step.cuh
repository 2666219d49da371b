// A step that does not commute with another, and shows if it is lost or repeated. oracles/step.py is its model.
#pragma once

__device__ inline u32 stepped(u32 x, u32 key) { return (x ^ (x >> 15) ^ key) * 0x2C1B3C6Du + 1; }

extern "C" __global__ void step(u32 *out, const u32 *in, u32 key, u64 n) {
    const u64 at = thread_index();
    if (at < n) out[at] = stepped(in[at], key);
}
