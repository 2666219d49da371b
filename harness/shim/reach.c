// Which memory a call may write. The caller has the turn of watch.c.
#include <stdio.h>
#include <string.h>

#include "tracer.h"

enum { HOST_MEMORY = 1, UNIFIED_MEMORY = 4 };

void mark(Word address, Word reach) {
    for (Allocation *in = allocation_at(address); in; in = in->mapped ? allocation_at(in->base + in->size) : NULL) {
        if (in->base >= address + reach) return;
        const Word from = in->size <= WINDOW || address < in->base ? 0 : address - in->base;
        const Word to = in->size <= WINDOW ? in->size : address + reach - in->base;
        in->from = in->to && in->from < from ? in->from : from, in->to = in->to > to ? in->to : to;
        in->reached = in->reached > to ? in->reached : to;
    }
}

void mark_everything(void) {
    for (Allocation *each = allocations; each < allocations + allocation_count; each++)
        mark(each->base, each->reached > WINDOW ? each->reached : WINDOW);
}

static void mark_words(const char *bytes, size_t size) {
    for (Word at = 0, word; at + 8 <= size; at += 8) mark(*(Word *)memcpy(&word, bytes + at, 8), WINDOW);
}

// Each allocation that a word of its parameters points into; or every one, if the driver will not give their sizes.
void mark_parameters(const Call *call) {
    enum { BUFFER = 1, BUFFER_SIZE = 2 };
    const char *const *parameters = (void *)input(call, "kernelParams"), *buffer = NULL;
    size_t offset, size = 0;
    for (const Word *extra = (void *)input(call, "extra"); extra && *extra; extra += 2) {
        if (*extra == BUFFER) buffer = (char *)extra[1];
        if (*extra == BUFFER_SIZE) size = *(size_t *)extra[1];
    }
    if (!parameters) return mark_words(buffer, buffer ? size : 0);
    // A layer may make up the handles that its export tables give, and know them only in a launch.
    for (int kernel = 0; kernel < 2 && was_handed_out(input(call, "f")); kernel++) {
        const char *ask = kernel ? "cuKernelGetParamInfo" : "cuFuncGetParamInfo";
        int at = 0;
        while (!CALL(ask, input(call, "f"), at, (Word)&offset, (Word)&size)) mark_words(parameters[at++], size);
        if (at) return;
    }
    mark_everything();
}

// One side of a copy or a fill, if that is host memory or else if it is not. `side` is "dst" or "src".
Box box_of(const Call *call, const char *side, bool host) {
    char name[32];
#define OF(rest) (snprintf(name, sizeof name, "%s" rest, side), input(call, name))
    Box box = {
        OF(""), input(call, "ByteCount") ?: input(call, "WidthInBytes"), 1, OF("Pitch"), input(call, "Depth") ?: 1, 0};
    box.height = input(call, "Height") ?: 1, box.slice = box.pitch * OF("Height");
    const Word type = OF("MemoryType"), on_host = type && type != HOST_MEMORY ? 0 : OF("Host");
    box.address = box.address ?: on_host ?: OF("Device");
    const Allocation *in = allocation_at(box.address);
    const bool named_device = !on_host && !OF("") && type != UNIFIED_MEMORY;
    if (!box.address || host != (in ? in->host : !named_device)) return (Box){0};
    box.address += OF("XInBytes") + OF("Y") * box.pitch + OF("Z") * box.slice;
    return box;
}
