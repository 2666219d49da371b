#include "faulting.cuh"
#include "pattern.cuh"
#include "step.cuh"

// One step, after a detour that takes time and changes nothing. The compiler cannot know that, nor need the oracle.
extern "C" __global__ void toil(u32 *out, const u32 *in, u32 key, u32 detour, u32 factor, u32 inverse) {
    u32 x = in[thread_index()];
#pragma unroll 1
    for (u32 done = 0; done < detour; done++) x = x * factor + key;
#pragma unroll 1
    for (u32 done = 0; done < detour; done++) x = (x - key) * inverse;
    out[thread_index()] = stepped(x, key);
}
