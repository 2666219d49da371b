// A driver in its first week: memory and copies, and no modules. Uploads over 64 KiB lose their odd tail.
//   -DSOUND       they do not
//   -DNO_LOOKUP   it has no cuGetProcAddress_v2
//   -DBARE        it has no streams, events, pinned memory or Async copies
//   -DSTUB=name   that function is handed out, and returns CUDA_ERROR_NOT_SUPPORTED
//   -DLOOKUP_BUG=code  cuGetProcAddress_v2 runs that first
//   -DBENEATH=path  for a name that it lacks, it hands out that library's function
//   -DSTARTS      and its cuInit starts that library too
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(...) #__VA_ARGS__
#define QUOTED(...) TEXT(__VA_ARGS__)
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NOT_SUPPORTED = 801 };
enum { UNIFIED_ADDRESSING = 41, CAPABILITY_MAJOR = 75 };

static int started;
static __thread void *current;

static int give(void **to, void *value) { return *to = value, 0; }
static int nothing(void) { return 0; }
static int unsupported(void) { return NOT_SUPPORTED; }
static int version(int *v) { return *v = 13000, 0; }
static int count(int *n) { return started ? *n = 1, 0 : NOT_INITIALIZED; }
static int first(int *device) { return *device = 0, 0; }
static int name(char *text, int size) { return snprintf(text, size, "Tiny"), 0; }
static int total(size_t *bytes) { return *bytes = 1 << 28, 0; }
static int info(size_t *free, size_t *all) { return total(free), total(all); }
static int attribute(int *v, int which) { return *v = which == CAPABILITY_MAJOR ? 9 : which == UNIFIED_ADDRESSING, 0; }
static int handle(void **made) { return give(made, &started); }
static int set_current(void *context) { return give(&current, context); }
static int get_current(void **context) { return give(context, current); }
static int allocate(void **at, size_t n) { return !n ? INVALID_VALUE : posix_memalign(at, 512, n) ? OUT_OF_MEMORY : 0; }
static int release(void *at) { return free(at), 0; }
static int copy(void *to, void *from, size_t n) { return memmove(to, from, n), 0; }
static int fill(void *to, unsigned char byte, size_t n) { return started ? memset(to, byte, n), 0 : NOT_INITIALIZED; }

static int upload(void *to, void *from, size_t n) {
#ifndef SOUND
    if (n > 65536) n &= ~3ul;
#endif
    return copy(to, from, n);
}

#ifdef BENEATH
static void *beneath(const char *symbol) {
    void *library = dlopen(QUOTED(BENEATH), RTLD_NOW), *found = NULL;
    ((int (*)(const char *, void **, int, long))dlsym(library, "cuGetProcAddress_v2"))(symbol, &found, 13000, 0L);
    return found;
}
#endif

static int init(int flags) {
#ifdef STARTS
    ((int (*)(int))beneath("cuInit"))(flags);
#endif
    return started = 1, 0;
}

// Each row is a name, the suffix of its symbol, and what serves it.
#define STARTING(X) \
    X(cuInit, , init) X(cuDriverGetVersion, , version) X(cuDeviceGetCount, , count) X(cuDeviceGet, , first) \
    X(cuDeviceGetName, , name) X(cuDeviceTotalMem, _v2, total) X(cuDeviceGetAttribute, , attribute) \
    X(cuDevicePrimaryCtxRetain, , handle) X(cuDevicePrimaryCtxRelease, _v2, nothing) X(cuCtxGetDevice, , first) \
    X(cuCtxSetCurrent, , set_current) X(cuCtxGetCurrent, , get_current) X(cuCtxSynchronize, , nothing)
#define MEMORY(X) \
    X(cuMemAlloc, _v2, allocate) X(cuMemFree, _v2, release) X(cuMemGetInfo, _v2, info) X(cuMemsetD8, _v2, fill) \
    X(cuMemcpyHtoD, _v2, upload) X(cuMemcpyDtoH, _v2, copy) X(cuMemcpyDtoD, _v2, copy) X(cuStreamSynchronize, , nothing)
#ifdef BARE
#define STREAMS(X)
#else
#define STREAMS(X) \
    X(cuMemAllocHost, _v2, allocate) X(cuMemFreeHost, , release) X(cuMemcpyHtoDAsync, _v2, upload) \
    X(cuMemcpyDtoHAsync, _v2, copy) X(cuMemcpyDtoDAsync, _v2, copy) X(cuStreamCreate, , handle) \
    X(cuStreamDestroy, _v2, nothing)
#endif

#define EXPORT(function, suffix, body) extern __typeof__(body) function##suffix __attribute__((alias(#body)));
#define ROW(function, suffix, body) {#function, body},
STARTING(EXPORT) MEMORY(EXPORT) STREAMS(EXPORT)
EXPORT(cuMemcpyDtoH, _v2_ptds, copy) EXPORT(cuMemcpyDtoHAsync, _v2_ptsz, copy)
static const struct { const char *name; void *function; } all[] = {STARTING(ROW) MEMORY(ROW) STREAMS(ROW)};

#ifndef NO_LOOKUP
int cuGetProcAddress_v2(const char *symbol, void **function, int version, long flags) {
#ifdef LOOKUP_BUG
    LOOKUP_BUG;
#endif
    *function = NULL;
    for (unsigned i = 0; i < sizeof all / sizeof *all; i++)
        if (!strcmp(all[i].name, symbol)) *function = all[i].function;
    if (!strcmp(symbol, QUOTED(STUB))) *function = unsupported;
#ifdef BENEATH
    if (!*function) *function = beneath(symbol);
#endif
    return 0;
}
#endif
