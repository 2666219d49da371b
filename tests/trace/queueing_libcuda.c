// A driver whose streams really queue: work is done only when something waits for it. MISTAKE chooses a fault.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char kind;
    char *to, *from;
    size_t size;
} Work;
struct CUstream_st {
    Work work[4096];
    int done, queued, capturing;
};
static struct CUstream_st legacy, by_name;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int captures, launches, sticky;

static int is(const char *mistake) { return !strcmp(getenv("MISTAKE") ?: "", mistake); }
static CUstream own(CUstream stream) {
    return (size_t)stream > 2 ? stream : stream && is("literal") ? &by_name : &legacy;
}

static int parent_of(int pid) {
    char path[40];
    sprintf(path, "/proc/%d/stat", pid);
    if (fscanf(fopen(path, "r"), "%*d %*s %*c %d", &pid) != 1 || pid < 2) abort();
    return pid;
}

static void perform(Work work) {
    if (work.kind == 'c') memmove(work.to, work.from, work.size);
    for (size_t i = 0; work.kind == 'k' && i < work.size; i++) work.to[i] = 5 * work.to[i] + work.from[i] + 1;
    if (work.kind == 'r') memcpy(work.to, &(int){getpid()}, 4);
}

static CUresult drain(CUstream stream) {
    if (captures) abort();  // nothing may wait during a capture
    pthread_mutex_lock(&lock);
    while (stream->done < stream->queued) {
        const Work work = stream->work[stream->done % 4096];
        if (work.kind == 'w' && !*work.to) break;
        perform(work), stream->done++;
    }
    const int left = stream->done < stream->queued;
    pthread_mutex_unlock(&lock);
    return sticky ?: left ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult add(CUstream stream, Work work) {
    pthread_mutex_lock(&lock);
    own(stream)->work[own(stream)->queued++ % 4096] = work;
    return pthread_mutex_unlock(&lock);
}

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = 0; }
CUresult cuCtxGetApiVersion(CUcontext context, unsigned *version) { return *version = is("output") ? 1 : 3020, 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    return *value = is("smaller") ? 2 : 4, 0;
}
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return *table = &legacy, 0; }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule module, const char *name) { return *f = (void *)strdup(name), 0; }
CUresult cuFuncGetParamInfo(CUfunction f, size_t at, size_t *offset, size_t *size) {
    if (!strcmp((char *)f, "private")) abort();
    return *size = 8, at >= 2;
}
CUresult cuMemFree(CUdeviceptr at) { return is("gone") ? CUDA_ERROR_DEINITIALIZED : (free((void *)at), 0); }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return is("status") ? 801 : !(*stream = calloc(1, sizeof legacy));
}
CUresult cuStreamQuery(CUstream stream) {
    return is("never-done") || rand() % 3 ? CUDA_ERROR_NOT_READY : drain(own(stream));
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return *status = own(stream)->capturing, 0;
}
CUresult cuStreamWaitValue32(CUstream s, CUdeviceptr at, cuuint32_t value, unsigned flags) {
    return add(s, (Work){'w', (char *)at});
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return captures++, stream->capturing = 1, 0;
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream s) {
    return add(s, (Work){'c', to, (char *)from, n});
}
CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t n) {
    return drain(&legacy), !memset((char *)to + 1024 * (is("shift") && n == 512), byte, n - is("fill"));
}
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute which, CUdeviceptr at) {
    return *(int *)data = 2 - is("kind"), 0;
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) {
    return drain(&legacy), !memcpy((void *)to, from, n - (is("variable") && n == 7));
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) { return drain(&legacy), !memcpy(to, (void *)from, n); }
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t n) {
    return drain(&legacy), !memcpy((void *)to, (void *)from, n);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t n) {
    return add(0, (Work){'c', (char *)to, (char *)from, n});
}

// New memory holds what another process left.
CUresult cuMemAlloc(CUdeviceptr *at, size_t n) {
    return !(*at = (size_t)memset(aligned_alloc(512, n + -n % 512), getpid(), n));
}

CUresult cuStreamSynchronize(CUstream stream) {
    CUresult status = 0;
    while (!is("early") && (status = drain(own(stream))) == CUDA_ERROR_NOT_READY) usleep(100);
    return status;
}

// A graph is the work that its stream had queued.
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    *graph = memcpy(malloc(sizeof legacy), stream, sizeof legacy);
    return captures--, stream->capturing = 0, stream->queued = stream->done, 0;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    for (int at = ((CUstream)graph)->done; at < ((CUstream)graph)->queued; at++)
        add(stream, ((CUstream)graph)->work[at]);
    return 0;
}

CUresult cuLaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, CUstream stream, void **parameters, void **extra) {
    const int third = __atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED) == 3;
    if (third && is("crash")) raise(SIGSEGV);
    if (third && is("kill-link")) kill(parent_of(parent_of(getppid())), SIGKILL), pause();  // the supervisor
    if (third && is("exit")) exit(0);
    if (third && is("hang")) pause();
    if (third && is("fault")) sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (third && is("lost")) return 0;
    return add(stream, (Work){strcmp((char *)f, "racy") ? 'k' : 'r', *(char **)parameters[0], *(char **)parameters[1],
                              x * width});
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *found) {
    char newer[100];
    void *self = dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY);
    return *function = dlsym(self, strcat(strcpy(newer, name), "_v2")) ?: dlsym(self, name), 0;
}
