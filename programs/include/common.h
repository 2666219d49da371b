// For programs with their own main(). gpuvet supplies this file unless a common.h lies beside the source.
#pragma once

#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// gpuvet's record of the last calls, from which it names the one that hung or crashed.
struct p2_call {
    int64_t number;
    int32_t status;
    char text[244];
};
enum { P2_SLOTS = 32, P2_IN_FLIGHT = -1, P2_RING_FD = 3, P2_CALL_FAILED = 3, P2_SKIP = 77 };

inline p2_call *p2_open_ring() {
    static p2_call unwatched[P2_SLOTS];
    setvbuf(stdout, NULL, _IOLBF, 0);  // a crash must not take earlier lines with it
    if (!getenv("GPUVET_RING")) return unwatched;
    void *ring = mmap(NULL, sizeof unwatched, PROT_READ | PROT_WRITE, MAP_SHARED, P2_RING_FD, 0);
    return ring == MAP_FAILED ? unwatched : (p2_call *)ring;
}
inline p2_call *const p2_ring = p2_open_ring();

inline p2_call *p2_begin(const char *text) {
    static int64_t made;
    const int64_t number = __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED);
    p2_call *call = &p2_ring[number % P2_SLOTS];
    strncpy(call->text, text, sizeof call->text - 1);
    call->status = P2_IN_FLIGHT;
    call->number = number;
    return call;
}

// Ends the program if a runtime call fails.
#define P2_CHECK(...)                                                                              \
    do {                                                                                           \
        p2_call *p2_slot = p2_begin(#__VA_ARGS__);                                                 \
        const cudaError_t p2_error = (__VA_ARGS__);                                                \
        p2_slot->status = p2_error;                                                                \
        if (p2_error != cudaSuccess) {                                                             \
            fprintf(stderr, "P2_CHECK failed: %s returned %s (%d) at line %d\n", #__VA_ARGS__,     \
                    cudaGetErrorName(p2_error), (int)p2_error, __LINE__);                          \
            exit(P2_CALL_FAILED);                                                                  \
        }                                                                                          \
    } while (0)

// Whether to print the expected RESULT lines without touching a GPU.
inline bool p2_emit_mode(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], "--emit")) return true;
    return false;
}

inline void p2_device_info() {
    int device;
    cudaDeviceProp properties;
    P2_CHECK(cudaGetDevice(&device));
    P2_CHECK(cudaGetDeviceProperties(&properties, device));
    printf("device %d: %s, sm_%d%d\n", device, properties.name, properties.major, properties.minor);
}

// The exit status for a count of wrong values.
inline int p2_status(long long bad) { return bad != 0; }
