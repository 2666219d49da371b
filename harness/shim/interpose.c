// Catches the driver's functions by each route: linking, dlsym and cuGetProcAddress. The library is preloaded first.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "shim.h"

enum { PER_THREAD_FLAG = 2 };
typedef void *(*Dlsym)(void *, const char *);

static __thread int depth;  // above 0, the caller is a library beneath

// libc's own, which a lookup by version finds past any layer's.
static Dlsym first_dlsym(void) {
    static Dlsym known;
    static const char *const versions[] = {"GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.34"};
    for (int at = 0; !known && at < 3; at++) known = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", versions[at]);
    return known;
}

static Dlsym next_dlsym(void) {
    static Dlsym known;
    if (!known) known = (Dlsym)first_dlsym()(RTLD_NEXT, "dlsym");
    return known;
}

static int by_symbol(const void *symbol, const void *row) { return strcmp(symbol, ((const Row *)row)->symbol); }

static const Row *row_named(const char *symbol) { return bsearch(symbol, rows, row_count, sizeof *rows, by_symbol); }

// Whether the address is in a library that was loaded no later than that one.
static int comes_first(void *address, void *library) {
    struct link_map *map = NULL;
    dladdr1(address, &(Dl_info){0}, (void **)&map, RTLD_DL_LINKMAP);
    while (map && map != library) map = map->l_next;  // a handle is a link_map
    return map != NULL;
}

// What the loader would have bound the symbol to, were we not there: a preloaded layer's, or else libcuda's. A layer
// may have made another libcuda global since it was loaded, and that one does not count.
static Function resolve(const Row *row) {
    Entry *entry = &linked[row - rows];
    if (!entry->real) {
        depth++;
        void *real = first_dlsym()(RTLD_NEXT, row->symbol), *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
        if (library && !(real && comes_first(real, library))) real = first_dlsym()(library, row->symbol) ?: real;
        depth--;
        entry->row = row;
        __atomic_store_n(&entry->real, (Function)real, __ATOMIC_RELEASE);
    }
    return entry->real;
}

// A function of ours that leads to that one.
static Function wrap(const Row *row, Function real, Route route) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!real || (row->since && real == exports[row - rows])) return real;
    pthread_mutex_lock(&lock);
    int at = 0;
    for (; at < spare_count && found[at].real; at++)
        if (found[at].real == real && found[at].route == route && !strcmp(found[at].row->symbol, row->symbol)) break;
    if (at < spare_count && !found[at].real) found[at] = (Entry){row, real, route};
    pthread_mutex_unlock(&lock);
    return at < spare_count ? spares[at] : real;
}

// The version that cuGetProcAddress gives. A function that is newer than the table gets a row with only its name.
static const Row *row_for(const char *function, int version, int per_thread) {
    static const Field none[1];
    const Row *best = NULL;
    for (const Row *row = rows; row < rows + row_count; row++) {
        if (strcmp(row->function, function) || (row->per_thread && !per_thread)) continue;
        const int fits = row->since <= version, best_fits = best && best->since <= version;
        if (!best ||
            (fits ? !best_fits || row->since + row->per_thread > best->since : !best_fits && row->since < best->since))
            best = row;
    }
    if (best) return best;
    Row *unknown = malloc(sizeof *unknown);
    const char *name = strdup(function);
    *unknown = (Row){name, name, 0, per_thread, strstr(name, "Get") ? QUERY : OTHER, none, none};
    return unknown;
}

int pass_on(const Entry *entry, const Args *args) {
    const Word *w = args->words;
    if (!entry->real) return NOT_FOUND;
    return entry->real(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14],
                       w[15], args->x, args->y);
}

int call_beneath(const char *symbol, Args args) {
    const Row *row = row_named(symbol);
    Entry entry = {row, resolve(row), LINKED};
    if (!entry.real && row->role != LOOKUP) {  // a layer need not export what it hands out
        int search;
        CALL("cuGetProcAddress_v2", (Word)row->function, (Word)&entry.real, row->since, 1, (Word)&search);
    }
    return pass_on(&entry, &args);
}

int enter(Entry *entry, PARAMETERS) {
    Args args = {{a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p}, x, y};
    if (!entry->real) resolve(&rows[entry - linked]);
    if (depth) return pass_on(entry, &args);
    depth++;
    const int status = around(entry, &args);
    depth--;
    if (entry->row->role == LOOKUP && status == SUCCESS && a && b && *(Function *)b) {
        const Row *row = row_for((const char *)a, (int)c, (d & PER_THREAD_FLAG) != 0);
        *(Function *)b = wrap(row, *(Function *)b, GET_PROC_ADDRESS);
    }
    return status;
}

static __attribute__((noinline)) void *look_up(void *handle, const Row *row) {
    depth++;
    const Function real = (Function)next_dlsym()(handle, row->symbol);
    depth--;
    if (real == exports[row - rows] && !resolve(row)) return NULL;  // only we have it
    return (void *)wrap(row, real, DLSYM);
}

// Any other lookup must leave by a tail call, since the loader goes by who called it.
__attribute__((visibility("default"))) void *dlsym(void *handle, const char *symbol) {
    const Row *row = depth || handle == RTLD_NEXT || strncmp(symbol, "cu", 2) ? NULL : row_named(symbol);
    return row ? look_up(handle, row) : next_dlsym()(handle, symbol);
}
