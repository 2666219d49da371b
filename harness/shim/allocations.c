// The application's live memory. It changes only under both the turn of watch.c and the lock, so either allows a look.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tracer.h"

Allocation *allocations;
size_t allocation_count;

// The place of the first that ends past the address.
static size_t place(Word address) {
    size_t low = 0, high = allocation_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (allocations[middle].base + allocations[middle].size <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

Allocation *allocation_at(Word address) {
    const size_t at = place(address);
    return at < allocation_count && allocations[at].base <= address ? &allocations[at] : NULL;
}

void drop_allocations(Word base, Word size) {
    lock();
    size_t first = place(base), end = first;
    while (end < allocation_count && allocations[end].base < base + size) forget_digests(&allocations[end++]);
    memmove(allocations + first, allocations + end, (allocation_count - end) * sizeof *allocations);
    allocation_count -= end - first;
    unlock();
}

// Each thread counts its own, so that names do not depend on how threads interleave.
Allocation *add_allocation(Word base, Word size, bool host, int thread) {
    static __thread unsigned counts[2];
    static size_t room;
    drop_allocations(base, size);
    lock();
    if (allocation_count == room) allocations = realloc(allocations, (room = 2 * room + 64) * sizeof *allocations);
    Allocation *made = allocations + place(base);
    memmove(made + 1, made, (allocations + allocation_count++ - made) * sizeof *made);
    *made = (Allocation){.base = base, .size = size, .host = host};
    snprintf(made->name, sizeof made->name, thread > 1 ? "%s%u@%d" : "%s%u", host ? "host" : "buffer", ++counts[host],
             thread);
    unlock();
    return made;
}
