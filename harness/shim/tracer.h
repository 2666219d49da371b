// The parts of the tracer. `say_*` and `name_*` need the lock of ring.c; the functions of watch.c take their own.
#pragma once
#include <stdbool.h>

#include "shim.h"

typedef struct {
    const Row *row;
    const Args *args;
    Word number;
    int thread;
} Call;

// ring.c
void lock(void);
void unlock(void);  // and hands what was said to the collector
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void wait_for_host(void);
void note_in_flight(int thread, double since);  // 0 once it has returned
void note_polling(double seconds);
double now(void);

// describe.c
bool peek(void *to, Word from, size_t size);  // false if that is not the process's memory
bool has(const Call *call, const char *name);
Word input(const Call *call, const char *name);  // a parameter, or a member of one; 0 if it has none
Word output(const Call *call, int at);
void say_inputs(const Call *call);
void say_outputs(const Call *call);
void say_status(int status);
void name_kernel(const Call *call);  // the one that it launches. This and the next take the lock themselves
bool was_handed_out(Word kernel);

// allocations.c
typedef enum { UNFILLED, FILLED, UNKNOWN } Content;
typedef struct {
    Word base, size;
    char name[32];
    bool host, mapped;
    Word fresh;  // the handle of mapped physical memory that nothing can have written yet
    Content content;
    Word *blocks;      // each one's hash, less that of a block which is as it was filled
    uint32_t *shadow;  // what it held when last read, if there is room to keep that
    Word from, to;     // the offsets that the call in hand may have written
    Word reached;      // the highest such
} Allocation;

extern Allocation *allocations;  // by address
extern size_t allocation_count;
Allocation *allocation_at(Word address);
Allocation *add_allocation(Word base, Word size, bool host, int thread);
void drop_allocations(Word base, Word size);

// digests.c
typedef struct { Word exact, loose, changed; } Digests;  // two runs agree if either does
typedef struct { Word address, width, height, pitch, depth, slice; } Box;
enum { WINDOW = 64 << 20 };  // how far past a pointer a kernel is taken to write, in an allocation larger than that
void fill(Allocation *allocation);
void forget_digests(Allocation *allocation);
int digest_allocation(Allocation *allocation, Digests *digests);
bool digest_host(Box box, Digests *digests);

// reach.c. Marking sets an allocation's `from` and `to`
void mark(Word address, Word reach);
void mark_everything(void);
void mark_parameters(const Call *call);
Box box_of(const Call *call, const char *side, bool host);

// watch.c
typedef struct {
    bool waits;  // it has the turn, and a wait may follow it
    Word downloads;  // how many had been queued when it began
    char *notes;  // more members for the line of its return
    size_t length;
} Watch;
extern bool may_wait;
void forget_watches(void);  // in a forked child
void before(const Call *call, Watch *watch);
void after(const Call *call, int status, Watch *watch);

// downloads.c
extern int awaited;
extern Word downloads_queued;
void await_download(const Call *call, Box box, Word stream);
void note_event(Word event, Word stream);
void downloads_arrive(const Call *by, Word stream, Word up_to);
