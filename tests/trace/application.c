// Uses the driver by each route. Its arguments name further things to do.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 70000 };
static __typeof__(cuLaunchKernel) *launch;
static CUfunction stir, racy;

static void run(CUfunction kernel, CUstream stream, CUdeviceptr to, CUdeviceptr from, int blocks) {
    launch(kernel, blocks, 1, 1, 100, 1, 1, 0, stream, (void *[]){&to, &from}, NULL);
}

static CUdeviceptr upload(int byte) {
    CUdeviceptr at;
    cuMemAlloc(&at, SIZE);
    cuMemcpyHtoD(at, memset(malloc(SIZE), byte, SIZE), SIZE);
    return at;
}

static void *work(void *byte) {
    CUstream stream;
    usleep(getpid() * (long)byte * 7919 % 5000);
    const CUdeviceptr own = upload((long)byte);
    cuStreamCreate(&stream, 0);
    for (int i = 0; i < 5; i++) run(stir, stream, own, own, 7), cuStreamSynchronize(stream);
    return NULL;
}

static void *help(void *shared) { return cuMemsetD8((CUdeviceptr)shared, 8, 99), NULL; }

int main(int argc, char **argv) {
    static char back[SIZE], open;
    __typeof__(cuMemcpyDtoD) *copy = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoD_v2");
    CUstream stream;
    CUgraph graph;
    CUdevice device;
    int blocks;
    cuInit(0);
    cuGetProcAddress("cuLaunchKernel", (void **)&launch, 13000, 0, NULL);
    cuGetExportTable(&(const void *){0}, &(CUuuid){"\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9"});
    cuCtxGetApiVersion(NULL, &(unsigned){0});
    cuDeviceGetAttribute(&blocks, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
    cuModuleGetFunction(&stir, NULL, "stir"), cuModuleGetFunction(&racy, NULL, "racy");
    if (cuStreamCreate(&stream, 0)) return 3;
    CUdeviceptr a = upload(1), b = upload(2), table;
    cuMemAlloc(&table, 100);
    cuMemcpyHtoD(table, (CUdeviceptr[]){a, b + 8}, 16);
    cuMemsetD8(a + 9, 7, 33);
    for (int i = 0; i < 4; i++) run(stir, 0, i % 2 ? a : b, i % 2 ? b : a, blocks);
    copy(b, a, 300);
    cuMemcpyDtoH(back, b, SIZE);
    cuStreamBeginCapture(stream, 0);
    run(stir, stream, a, b, 3);
    cuMemAlloc(&table, 1000);
    cuStreamEndCapture(stream, &graph);
    cuGraphLaunch((CUgraphExec)graph, stream);
    run(stir, stream, table, a, 1);
    cuMemcpyDtoHAsync(back, a, SIZE, stream);
    if (cuStreamSynchronize(stream)) return 4;
    for (char **word = argv + 1; *word; word++) {
        pthread_t threads[3];
        if (!strcmp(*word, "poll")) {
            run(stir, stream, a, b, 1);
            while (cuCtxGetDevice(&device), cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
            }
        } else if (!strcmp(*word, "gate")) {
            cuStreamWaitValue32(stream, (CUdeviceptr)&open, 1, 0);
            run(stir, stream, a, b, 1);
            open = 1;
            cuStreamSynchronize(stream);
        } else if (!strcmp(*word, "threads")) {
            for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, work, (void *)(i + 3));
            for (long i = 0; i < 3; i++) pthread_join(threads[i], NULL);
        } else if (!strcmp(*word, "helper")) {
            pthread_create(threads, NULL, help, (void *)a), pthread_join(threads[0], NULL);
        } else if (!strcmp(*word, "child")) {
            fork() ? (void)wait(NULL) : (work((void *)9), exit(0));
        } else if (!strcmp(*word, "pool")) {  // as an allocator whose choice goes by addresses
            const CUdeviceptr place = (getenv("OTHER") ? a : b) + (getenv("OTHER") ? 5120 : 1024);
            cuMemsetD8(place, 0xEE, 100), run(stir, 0, place, place, 1);
            cuMemcpyDtoH(back, place, 100);
        } else if (!strcmp(*word, "more")) {
            static char variable[7];
            run((CUfunction) "private", 0, a, b, 1);  // as from an export table
            cuMemcpyDtoHAsync(back, b, SIZE, 0), cuStreamSynchronize(0);
            cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, a);
            cuMemcpyHtoD((CUdeviceptr)variable, "gpuvet!", 7);
            cuMemsetD8(upload(3) + 512, 9, 512);
        } else if (!strcmp(*word, "free")) {
            cuMemFree(upload(5));
        } else if (!strcmp(*word, "racy")) {
            run(racy, 0, a, a, 1);
            for (int i = 0; i < 20; i++) run(stir, 0, b, a, 1);
        } else if (!strcmp(*word, "unseeded")) {
            run(stir, 0, upload(atoi(getenv("SEED") ?: "0")), a, 1);
        } else {
            for (int i = 0; i < atoi(*word); i++) i % 4 ? (void)cuCtxGetDevice(&device) : cuMemsetD8(table, i / 4, 8);
        }
    }
    puts("done");
}
