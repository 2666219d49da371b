// What rows.c, which is generated from the table, and interpose.c give to a library that stands in front of libcuda.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { SUCCESS = 0, NOT_FOUND = 500, NOT_READY = 600, NOT_SUPPORTED = 801 };
typedef uint64_t Word;

// No function takes more than 16 words and two floats, so one signature passes any call on.
#define PARAMETERS                                                                                          \
    Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m, \
        Word n, Word o, Word p, double x, double y
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, x, y
typedef int (*Function)(PARAMETERS);
typedef struct { Word words[16]; double x, y; } Args;

typedef struct { int value; const char *name; } Choice;  // of an enum. A list ends at one with no name
typedef enum { SIGNED, UNSIGNED, ENUM, HANDLE, ADDRESS, TEXT, UUID, STRUCT } Kind;

// A parameter, or a member of a struct. A list ends at one with no name.
typedef struct {
    const char *name;
    Kind kind;
    int at, size;
    int indirect;       // what lies `at` that offset is a pointer to it
    const void *about;  // an enum's choices, a struct's members, or the word for a handle
} Field;

#include "roles.h"

// One exported symbol.
typedef struct {
    const char *symbol, *function;
    int since, per_thread;
    Role role;
    const Field *inputs, *outputs;
} Row;

typedef enum { LINKED, DLSYM, GET_PROC_ADDRESS } Route;

// A function of the library beneath, as one route found it.
typedef struct {
    const Row *row;
    Function real;
    Route route;
} Entry;

extern const Row rows[];  // by symbol
extern const Function exports[], spares[];
extern const int row_count, spare_count;
extern const Choice statuses[];
extern Entry linked[], found[];

int enter(Entry *entry, PARAMETERS);
int pass_on(const Entry *entry, const Args *args);
// Calls the library beneath, unseen. Gives NOT_FOUND if it lacks the function.
int call_beneath(const char *symbol, Args args);
#define CALL(symbol, ...) call_beneath(symbol, (Args){{__VA_ARGS__}, 0, 0})

// Each library defines this. It is given the application's calls, and none that are made meanwhile.
int around(const Entry *entry, Args *args);
