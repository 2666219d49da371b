// The faults of guest_runner/faults/runtime.py, chosen by GPUVET_FAULT.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"

// A mistake changes the arguments, or leaves the call out. It says which, if it did either.
typedef enum { SOUND, CHANGED, LEFT_OUT } Deed;

static Deed last_byte(Word *w) { return w[2] ? (w[2]--, CHANGED) : SOUND; }
static Deed last_byte_of_many(Word *w) { return w[2] > 65536 ? last_byte(w) : SOUND; }
static Deed always(Word *w) { return (void)w, LEFT_OUT; }
static Deed unless_default_stream(Word *w) { return w[0] > 2 ? LEFT_OUT : SOUND; }

// Only of a flat grid with no dynamic shared memory: the blocks of a matrix product may wait for each other.
static Deed last_block(Word *w) {
    const unsigned x = w[1], y = w[2], z = w[3], shared = w[7];
    return x > 1 && y == 1 && z == 1 && !shared ? (w[1]--, CHANGED) : SOUND;
}

static const struct {
    const char *fault, *function;
    Deed (*mistake)(Word *);
} faults[] = {
    {"runtime-download-short", "cuMemcpyDtoH", last_byte},
    {"runtime-download-short", "cuMemcpyDtoHAsync", last_byte},
    {"runtime-upload-short", "cuMemcpyHtoD", last_byte_of_many},
    {"runtime-upload-short", "cuMemcpyHtoDAsync", last_byte_of_many},
    {"runtime-device-copy-short", "cuMemcpyDtoD", last_byte},
    {"runtime-device-copy-short", "cuMemcpyDtoDAsync", last_byte},
    {"runtime-grid-loses-last-block", "cuLaunchKernel", last_block},
    {"runtime-graph-launch-lost", "cuGraphLaunch", always},
    {"runtime-stream-sync-returns-early", "cuStreamSynchronize", unless_default_stream},
    {"runtime-reset-ignored", "cuDevicePrimaryCtxReset", always},
};

static void fire(void) {
    static int said;
    if (!__atomic_exchange_n(&said, 1, __ATOMIC_RELAXED)) (void)!write(2, FIRED "\n", sizeof FIRED);
}

int around(const Entry *entry, Args *args) {
    const char *fault = getenv("GPUVET_FAULT");
    for (size_t i = 0; fault && !entry->row->per_thread && i < sizeof faults / sizeof *faults; i++) {
        if (strcmp(entry->row->function, faults[i].function) || strcmp(fault, faults[i].fault)) continue;
        const Deed deed = faults[i].mistake(args->words);
        if (deed != SOUND) fire();
        if (deed == LEFT_OUT) return SUCCESS;
    }
    return pass_on(entry, args);
}
