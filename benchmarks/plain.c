// The baselines, on the driver API alone. With no argument it makes a context and exits; with a size it times copies.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) \
    if ((call) != CUDA_SUCCESS) return fprintf(stderr, "%s failed\n", #call), 1
enum { WARM_UPS = 2, REPEATS = 15 };

int main(int argc, char **argv) {
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    if (argc < 3) return 0;

    const size_t host_bytes = strtoull(argv[1], NULL, 10), device_bytes = strtoull(argv[2], NULL, 10);
    void *host;
    CUdeviceptr from, to;
    CUevent begin, end;
    CHECK(cuMemHostAlloc(&host, host_bytes, 0));
    memset(host, 1, host_bytes);
    CHECK(cuMemAlloc(&from, device_bytes));
    CHECK(cuMemAlloc(&to, device_bytes));
    CHECK(cuEventCreate(&begin, 0));
    CHECK(cuEventCreate(&end, 0));
    const char *names[] = {"upload_pinned", "download_pinned", "device_copy"};
    for (int kind = 0; kind < 3; kind++) {
        for (int round = -WARM_UPS; round < REPEATS; round++) {
            float milliseconds;
            CHECK(cuEventRecord(begin, 0));
            if (kind == 0) CHECK(cuMemcpyHtoDAsync(from, host, host_bytes, 0));
            if (kind == 1) CHECK(cuMemcpyDtoHAsync(host, from, host_bytes, 0));
            if (kind == 2) CHECK(cuMemcpyDtoDAsync(to, from, device_bytes, 0));
            CHECK(cuEventRecord(end, 0));
            CHECK(cuEventSynchronize(end));
            CHECK(cuEventElapsedTime(&milliseconds, begin, end));
            if (round >= 0) printf("%s %f\n", names[kind], (kind == 2 ? 2 * device_bytes : host_bytes) / 1e6 / milliseconds);
        }
    }
    return 0;
}
