// The baselines, on the driver API alone. With no argument it makes a context and exits; with two sizes it times
// copies; with `idle` it holds the driver open until its input ends, as --keep-open does.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) \
    if ((call) != CUDA_SUCCESS) return fprintf(stderr, "%s failed\n", #call), 1
enum { COPIES = 8 };  // the first warms up

int main(int argc, char **argv) {
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    if (argc == 2) return puts("open"), fflush(stdout), getchar() != EOF;
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    if (argc < 3) return 0;

    const size_t host_bytes = strtoull(argv[1], NULL, 10), device_bytes = strtoull(argv[2], NULL, 10);
    void *host;
    CUdeviceptr from, to;
    CUevent after[COPIES];
    CHECK(cuMemHostAlloc(&host, host_bytes, 0));
    CHECK(cuMemAlloc(&from, device_bytes));
    CHECK(cuMemAlloc(&to, device_bytes));
    for (int copy = 0; copy < COPIES; copy++) CHECK(cuEventCreate(&after[copy], 0));
    const char *names[] = {"download_pinned", "upload_pinned", "device_copy"};  // in the suite's order
    for (int kind = 0; kind < 3; kind++) {
        for (int copy = 0; copy < COPIES; copy++) {
            if (kind == 0) CHECK(cuMemcpyDtoHAsync(host, from, host_bytes, 0));
            if (kind == 1) CHECK(cuMemcpyHtoDAsync(to, host, host_bytes, 0));
            if (kind == 2) CHECK(cuMemcpyDtoDAsync(to, from, device_bytes, 0));
            CHECK(cuEventRecord(after[copy], 0));
        }
        CHECK(cuCtxSynchronize());
        for (int copy = 1; copy < COPIES; copy++) {
            float milliseconds;
            CHECK(cuEventElapsedTime(&milliseconds, after[copy - 1], after[copy]));
            printf("%s %f\n", names[kind], (kind == 2 ? 2 * device_bytes : host_bytes) / 1e6 / milliseconds);
        }
    }
    return 0;
}
