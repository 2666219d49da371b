// Reading memory back, and hashing it. The caller has the turn of watch.c.
#include <stdlib.h>
#include <string.h>

#include "tracer.h"

enum { BLOCK = 512, WORDS = BLOCK / 8, CHUNK = 4 << 20, FILL = 1, MOST_SHADOWED = 1 << 30 };

// The driver's own copies and fills are under test, so each new allocation must read back as it was filled. If it does
// not, the next pair of functions is tried.
static const char *const readers[] = {"cuMemcpyDtoH_v2", "cuMemcpy", "cuMemcpyDtoHAsync_v2"};
enum { READERS = 3, PAIRS = 2 * READERS };
static int pair;
static Word staging[CHUNK / 8] __attribute__((aligned(1 << 16))), shadowed;

static Word least(Word a, Word b) { return a < b ? a : b; }

static Word mix(Word a, Word b) {
    const __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xd1b54a32d192ed03);
    return (Word)product ^ (Word)(product >> 64);
}

static Word hash(const Word *block) {
    Word sum = 0, key = 0;
    for (int i = 0; i < WORDS; i += 2, key += 0xa0761d6478bd642f) sum += mix(block[i] + key, block[i + 1] - key);
    return sum;
}

// With each address of an allocation taken for its offset.
static Word loose_hash(const Word *block, Word exact) {
    if (!allocation_count) return exact;
    const Allocation *last = &allocations[allocation_count - 1], *in;
    const Word lowest = allocations->base, span = last->base + last->size - lowest;
    Word copy[WORDS];
    bool changed = false;
    for (int i = 0; i < WORDS; i++) {
        if (block[i] - lowest >= span || !(in = allocation_at(block[i]))) continue;
        if (!changed) memcpy(copy, block, BLOCK), changed = true;
        copy[i] -= in->base;
    }
    return changed ? hash(copy) : exact;
}

static void pad(Word size) { memset((char *)staging + size, FILL, -size % BLOCK); }

static int read_back(const Allocation *from, Word offset, Word size) {
    int status = SUCCESS;
    if (from->host) memcpy(staging, (char *)from->base + offset, size);
    else status = CALL(readers[pair % READERS], (Word)staging, from->base + offset, size, 0);
    if (!status && !from->host && pair % READERS == 2) status = CALL("cuStreamSynchronize", 0);
    return pad(size), status;
}

static bool try_to_fill(const Allocation *fresh) {
    memset(staging, FILL, least(CHUNK, fresh->size));
    if (pair < READERS && CALL("cuMemsetD8_v2", fresh->base, FILL, fresh->size)) return false;
    for (Word at = 0; pair >= READERS && at < fresh->size; at += CHUNK)
        if (CALL("cuMemcpyHtoD_v2", fresh->base + at, (Word)staging, least(CHUNK, fresh->size - at))) return false;
    for (Word at = 0; at < least(WINDOW, fresh->size); at += CHUNK) {
        const Word size = least(CHUNK, fresh->size - at);
        memset(staging, ~FILL, size);
        if (read_back(fresh, at, size) || *(char *)staging != FILL || memcmp(staging, (char *)staging + 1, size - 1))
            return false;
    }
    return true;
}

// What new memory holds is no promise, so it must not differ between runs.
void fill(Allocation *fresh) {
    enum { PORTABLE = 1 };
    static bool asked, locked;  // reading into page-locked memory is several times quicker
    bool filled = fresh->host && memset((void *)fresh->base, FILL, fresh->size);
    if (!filled && !asked) asked = true, locked = !CALL("cuMemHostRegister_v2", (Word)staging, CHUNK, PORTABLE);
    if (!filled && locked && !(filled = try_to_fill(fresh))) locked = false, CALL("cuMemHostUnregister", (Word)staging);
    for (int tries = 0; !filled && tries < PAIRS; tries++)
        if (!(filled = try_to_fill(fresh))) pair = (pair + 1) % PAIRS;
    fresh->content = filled ? FILLED : UNKNOWN;
}

void forget_digests(Allocation *of) {
    shadowed -= of->shadow ? of->size : 0;
    free(of->blocks), free(of->shadow);
}

// Clears the unchanged words at each end of a block: an allocator's leftovers there depend on where it put the tensor.
static void trim(uint32_t *block, uint32_t *old) {
    int first = 0, end = BLOCK / 4;
    while (first < end && block[first] == old[first]) first++;
    while (first < end && block[end - 1] == old[end - 1]) end--;
    memcpy(old, block, BLOCK);
    memset(block, 0, 4 * first), memset(block + end, 0, BLOCK - 4 * end);
}

// `exact` is of all the part in question. `loose` is of the blocks that have changed, wherever they lie.
int digest_allocation(Allocation *of, Digests *digests) {
    Word filled[WORDS], first = -1;
    const Word as_filled = hash(memset(filled, FILL, BLOCK)), end = least(of->size, of->to + -of->to % BLOCK);
    if (!of->blocks && of->size <= WINDOW && shadowed + of->size <= MOST_SHADOWED &&
        (of->shadow = malloc(of->size + BLOCK)))
        memset(of->shadow, FILL, of->size + BLOCK), shadowed += of->size;
    if (!of->blocks && !(of->blocks = calloc(of->size / BLOCK + 1, sizeof *of->blocks))) return NOT_SUPPORTED;
    *digests = (Digests){0, 0, 0};
    for (Word at = of->from & -BLOCK; at < end; at += CHUNK) {
        const Word size = least(CHUNK, end - at);
        const int status = read_back(of, at, size);
        if (status) return status;
        for (Word i = 0; i * BLOCK < size; i++) {
            const Word place = at / BLOCK + i, exact = hash(staging + i * WORDS);
            if (exact != as_filled) digests->exact += mix(exact, place);
            if (of->blocks[place] == exact - as_filled) continue;
            of->blocks[place] = exact - as_filled, first = least(first, place);
            Word *block = staging + i * WORDS;
            if (of->shadow) trim((uint32_t *)block, of->shadow + place * BLOCK / 4);
            digests->loose += mix(loose_hash(block, hash(block)), place - first), digests->changed++;
        }
    }
    return SUCCESS;
}

bool digest_host(Box box, Digests *digests) {
    *digests = (Digests){0, 0, 0};
    for (Word row = 0, count = 0; row < box.height * box.depth; row++) {
        const Word start = box.address + row / box.height * box.slice + row % box.height * box.pitch;
        const Allocation *pinned = allocation_at(start);
        for (Word at = 0; at < box.width; at += CHUNK) {
            const Word size = least(CHUNK, box.width - at);
            if (pinned && pinned->host && start + box.width <= pinned->base + pinned->size)
                memcpy(staging, (char *)start + at, size);
            else if (!peek(staging, start + at, size)) return false;
            pad(size);
            for (Word i = 0; i * BLOCK < size; i++, count++) {
                const Word exact = hash(staging + i * WORDS);
                digests->exact += mix(exact, count),
                    digests->loose += mix(loose_hash(staging + i * WORDS, exact), count);
            }
        }
    }
    return true;
}
