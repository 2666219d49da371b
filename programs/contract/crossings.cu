// It gives other bytes if it runs twice.
extern "C" __global__ void add(u8 *destination, const u8 *source, u32 size) {
    if (thread_index() < size) destination[thread_index()] += source[thread_index()];
}
