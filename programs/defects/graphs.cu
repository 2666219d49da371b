#include "../ordering/slow_step.cuh"

extern "C" __global__ void late_copy(volatile u32 *to, volatile u32 *from, u64 nanoseconds) {
    linger(nanoseconds);
    *to = *from;
}
