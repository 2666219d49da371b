// A call's arguments as JSON, with names in place of handles and addresses.
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tracer.h"

enum { LONGEST = 1000, LARGEST_STRUCT = 512 };
typedef struct {
    Word value;
    const char *word;
    char *name;
    bool asked;  // a kernel's name was given, or the driver has been asked for it
    bool made;   // by a call that we saw
} Handle;

static void *handles;

bool peek(void *to, Word from, size_t size) {
    const struct iovec here = {to, size}, there = {(void *)from, size};
    const ssize_t read = process_vm_readv(getpid(), &here, 1, &there, 1, 0);
    if (read < 0 && (errno == ENOSYS || errno == EPERM) && from) return memcpy(to, (void *)from, size);  // a sandbox
    return read == (ssize_t)size;
}

static Word number(const char *at, int size) {
    Word value = 0;
    return memcpy(&value, at, size), value;
}

static const Field *find(const Field *fields, const char *name) {
    while (fields->name && strcmp(fields->name, name)) fields++;
    return fields->name ? fields : NULL;
}

static bool read_input(const Call *call, const char *name, Word *value) {
    const Field *first = call->row->inputs, *field = find(first, name);
    *value = field ? number((const char *)call->args + field->at, field->indirect ? 8 : field->size) : 0;
    if (field || !first->name || first->kind != STRUCT || !(field = find(first->about, name))) return field;
    return peek(value, call->args->words[first->at / 8] + field->at, field->size), true;
}

bool has(const Call *call, const char *name) { return read_input(call, name, &(Word){0}); }

Word input(const Call *call, const char *name) {
    Word value;
    return read_input(call, name, &value), value;
}

Word output(const Call *call, int at) {
    const Field *field = &call->row->outputs[at];
    const char *place = (const char *)call->args->words[field->at / 8];
    return place ? number(place, field->size) : 0;
}

static int by_value(const void *left, const void *right) {
    const Handle *a = left, *b = right;
    return a->value != b->value ? (a->value > b->value) - (a->value < b->value) : strcmp(a->word, b->word);
}

static Handle *handle_for(const char *word, Word value) {
    const Handle wanted = {value, word, NULL, false, false};
    Handle **known = tfind(&wanted, &handles, by_value);
    if (!known) known = tsearch(memcpy(malloc(sizeof wanted), &wanted, sizeof wanted), &handles, by_value);
    return *known;
}

// A copy that needs no escapes.
static char *plain(const char *text) {
    char *copy = strndup(text, LONGEST);
    for (char *at = copy; *at; at++) *at = *at < ' ' || *at > '~' || *at == '"' || *at == '\\' ? '?' : *at;
    return copy;
}

static void rename_handle(Handle *handle, const char *name) {
    static struct {
        const char *word;
        long count;
    } counts[64];
    char numbered[64];
    int at = 0;
    while (counts[at].word && strcmp(counts[at].word, handle->word)) at++;
    counts[at].word = handle->word;
    if (!name) snprintf(numbered, sizeof numbered, "%s%ld", handle->word, ++counts[at].count);
    char *old = handle->name;
    handle->name = plain(name ? name : numbered), handle->asked = name;
    free(old);
}

void name_kernel(const Call *call) {
    const Word kernel = input(call, "f");
    const char *name = NULL;
    lock();
    Handle *handle = handle_for("function", kernel);
    const bool asked = handle->asked;
    handle->asked = true;
    unlock();
    if (asked || !kernel) return;
    if (CALL("cuKernelGetName", (Word)&name, kernel) && CALL("cuFuncGetName", (Word)&name, kernel)) return;
    if (name) lock(), rename_handle(handle, name), unlock();
}

bool was_handed_out(Word kernel) {
    lock();
    const bool made = handle_for("function", kernel)->made;
    return unlock(), made;
}

static void say_handle(const char *word, Word value) {
    if (value <= 2 && (!value || !strcmp(word, "stream"))) return say("%d", (int)value);
    Handle *handle = handle_for(word, value);
    const bool asked = handle->asked;
    if (!handle->name) rename_handle(handle, NULL), handle->asked = asked;
    say("\"%s\"", handle->name);
}

static void say_choice(const Choice *choice, int value) {
    while (choice->name && choice->value != value) choice++;
    choice->name ? say("\"%s\"", choice->name) : say("%d", value);
}

void say_status(int status) {
    const Choice *known = statuses;
    while (known->name && known->value != status) known++;
    known->name ? say("\"%s\"", known->name) : say("\"CUDA_ERROR_%u\"", status);
}

static void say_fields(const Field *fields, const char *base, bool given);

static void say_value(const Field *field, const char *at) {
    const Word value = field->size <= 8 ? number(at, field->size) : 0;
    const int shift = 64 - 8 * field->size;
    const Allocation *in;
    char *text;
    switch (field->kind) {
        case SIGNED: return say("%lld", (long long)(value << shift) >> shift);
        case UNSIGNED: return say("%llu", (unsigned long long)value);
        case ENUM: return say_choice(field->about, (int)value);
        case HANDLE: return say_handle(field->about, value);
        case STRUCT: return say_fields(field->about, at, true);
        case TEXT: return say("\"%s\"", text = plain(at)), free(text);
        case ADDRESS:
            if ((in = allocation_at(value)))
                return say("\"%s+%llu\"", in->name, (unsigned long long)(value - in->base));
            return say(value ? "\"elsewhere\"" : "0");
        case UUID:
            for (int i = 0; i < 16; i++)
                say("%s%02x", !i ? "\"" : i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", at[i] & 255);
            return say("\"");
    }
}

// What a pointer that was `given` leads to is read with care: refusing a bad one is the driver's job.
static void say_fields(const Field *fields, const char *base, bool given) {
    say("{");
    for (const Field *field = fields; field->name; field++) {
        char copy[LARGEST_STRUCT];
        const char *at = field->indirect ? *(const char *const *)(base + field->at) : base + field->at;
        if (at && field->indirect && given)
            at = !peek(copy, (Word)at, field->size) ? NULL : field->kind == TEXT ? at : copy;
        say(field == fields ? "\"%s\":" : ",\"%s\":", field->name);
        at ? say_value(field, at) : say("0");
    }
    say("}");
}

void say_inputs(const Call *call) { say_fields(call->row->inputs, (const char *)call->args, true); }

// They lie behind a void pointer. These are the ones that are no address, and fit a byte.
static void say_pointer_attributes(const Word *words, bool several) {
    static const char *const names[] = {
        [2] = "MEMORY_TYPE", [6] = "SYNC_MEMOPS", [8] = "IS_MANAGED", [9] = "DEVICE_ORDINAL"};
    say("{");
    for (unsigned at = 0, said = 0; at < (several ? (unsigned)words[0] : 1); at++) {
        const unsigned which = several ? ((unsigned *)words[1])[at] : words[1];
        const signed char *value = several ? ((signed char **)words[2])[at] : (signed char *)words[0];
        if (which < 10 && names[which] && value) say("%s\"%s\":%d", said++ ? "," : "", names[which], *value);
    }
    say("}");
}

void say_outputs(const Call *call) {
    const Field *made = call->row->outputs;
    if (!strncmp(call->row->function, "cuPointerGetAttribute", 21))
        return say_pointer_attributes(call->args->words, call->row->function[21]);
    if (made->name && made->kind == HANDLE && output(call, 0)) {
        Handle *handle = handle_for(made->about, output(call, 0));
        handle->made = true;
        if (!strcmp(made->about, "function")) {  // the handle may have been another kernel's
            const Handle *kernel = handle_for("function", input(call, "kernel"));
            rename_handle(handle, has(call, "name") ? (char *)input(call, "name")
                                  : kernel->asked   ? kernel->name
                                                    : NULL);
        } else if (call->row->role != QUERY) {
            rename_handle(handle, NULL);
        }
    }
    say_fields(made, (const char *)call->args, false);
}
