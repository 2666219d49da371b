#include "step.cuh"

extern "C" __global__ void take_from_heap(u32 *granted, u64 nbytes) {
    volatile u8 *bytes = (u8 *)malloc(nbytes);
    if (bytes) bytes[nbytes - 1] = 1;
    *granted = bytes && bytes[nbytes - 1] == 1;
    free((void *)bytes);
}
