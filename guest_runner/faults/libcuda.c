// A libcuda.so.1 with the faults of runtime.py, chosen by GPUVET_FAULT. It is linked against the real library, so
// dlsym finds every other symbol there; it only swaps what cuGetProcAddress hands out.
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, PER_THREAD_STREAM = 2 };

static int (*real_download)(void *, uint64_t, size_t);
static int (*real_download_async)(void *, uint64_t, size_t, void *);
static int (*real_stream_sync)(void *);
static int (*real_reset)(int);

static void fire(void) {
    static int said;
    if (!__atomic_exchange_n(&said, 1, __ATOMIC_RELAXED)) (void)!write(2, FIRED "\n", sizeof FIRED);
}

static size_t shortened(size_t size) {
    if (!size) return 0;
    fire();
    return size - 1;
}

static int download(void *to, uint64_t from, size_t size) { return real_download(to, from, shortened(size)); }

static int download_async(void *to, uint64_t from, size_t size, void *stream) {
    return real_download_async(to, from, shortened(size), stream);
}

static int stream_sync(void *stream) {
    if ((uintptr_t)stream <= 2) return real_stream_sync(stream);  // the default streams
    fire();
    return SUCCESS;
}

static int reset(int device) {
    fire();
    return SUCCESS;
}

static const struct {
    const char *fault, *symbol;
    void *faulty, *real;
} swaps[] = {
    {"runtime-download-short", "cuMemcpyDtoH", download, &real_download},
    {"runtime-download-short", "cuMemcpyDtoHAsync", download_async, &real_download_async},
    {"runtime-stream-sync-returns-early", "cuStreamSynchronize", stream_sync, &real_stream_sync},
    {"runtime-reset-ignored", "cuDevicePrimaryCtxReset", reset, &real_reset},
};

int cuGetProcAddress_v2(const char *symbol, void **function, int version, uint64_t flags, void *found) {
    __typeof__(cuGetProcAddress_v2) *real = dlsym(dlopen(REAL, RTLD_NOW), "cuGetProcAddress_v2");
    const int status = real(symbol, function, version, flags, found);
    const char *fault = getenv("GPUVET_FAULT");
    if (status || !*function || !fault || flags & PER_THREAD_STREAM) return status;
    // The runtime asks for this function by name too, and uses the answer from then on.
    if (!strcmp(symbol, "cuGetProcAddress") && version >= 12000) *function = cuGetProcAddress_v2;
    for (size_t i = 0; i < sizeof swaps / sizeof *swaps; i++) {
        if (strcmp(fault, swaps[i].fault) || strcmp(symbol, swaps[i].symbol)) continue;
        memcpy(swaps[i].real, function, sizeof *function);
        *function = swaps[i].faulty;
    }
    return status;
}
