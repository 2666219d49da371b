// What a call wrote. Calls that touch memory take turns, and each is waited for, so its digests are its own.
// Nothing is waited for during a capture, or while queued work may depend on a later call.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tracer.h"

enum { LEGACY = 1, PER_THREAD = 2, MEMORY_TYPE = 2, PATIENCE = 5, MOST_NOTES = 900000 };
enum { CAPTURE_INVALIDATED = 901, CAPTURE_UNJOINED = 904, MOST_FRESH = 4096 };
#define SEVERAL ((Word) - 1)

bool may_wait;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int captures;
static Word gate;  // the stream whose work may not end by itself. Only a wait of the application's own lifts it
static Word unmapped[MOST_FRESH];  // physical memory that has not been mapped yet
static size_t unfilled;

static void note(Watch *watch, const char *format, ...) {
    char text[160];
    va_list values;
    va_start(values, format);
    const int size = vsnprintf(text, sizeof text, format, values);
    va_end(values);
    watch->notes = realloc(watch->notes, watch->length + size + 1);
    strcpy(watch->notes + watch->length, text), watch->length += size;
}

static void note_host(Watch *watch, const char *name, Box box) {
    Digests digests;
    if (digest_host(box, &digests)) note(watch, ",\"%s\":[\"%lx\",\"%lx\"]", name, digests.exact, digests.loose);
}

// As the application names it, since a layer may not know that 0 and CU_STREAM_LEGACY are one.
static Word stream_of(const Call *call) {
    return input(call, "hStream") ?: input(call, "stream") ?: call->row->per_thread ? PER_THREAD : 0;
}

// Tells one thread's own stream from another's. It is no handle, and never 0.
static Word identity(Word stream) { return stream == PER_THREAD ? (Word)pthread_self() : stream ?: LEGACY; }

static bool is_captured(Word stream) {
    int status = 0;
    return captures && identity(stream) != LEGACY && !CALL("cuStreamIsCapturing", stream, (Word)&status) && status;
}

static void close_gate(Word stream) { gate = gate && gate != identity(stream) ? SEVERAL : identity(stream); }

void forget_watches(void) { turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER, awaited = captures = gate = 0; }

// It polls, since a kernel may be waiting for what the application does next.
static int wait_for(Word stream) {
    const double start = now();
    int status;
    while ((status = CALL("cuStreamQuery", stream)) == NOT_READY) {
        if (now() - start > PATIENCE) return close_gate(stream), NOT_READY;
        if (now() - start > 1e-3) usleep(100);
    }
    return status && status != NOT_FOUND && status != NOT_SUPPORTED ? status : CALL("cuStreamSynchronize", stream);
}

// New memory is filled before the next work. If that cannot be waited for, it is too late.
static void settle(bool can_fill) {
    for (Allocation *each = allocations; unfilled && each < allocations + allocation_count; each++)
        if (each->content == UNFILLED) can_fill ? fill(each) : (void)(each->content = UNKNOWN);
    unfilled = 0;
}

static void note_memory(Watch *watch, int status) {
    const size_t start = watch->length;
    bool whole = true;
    note(watch, ",\"memory\":{");
    for (Allocation *each = allocations; each < allocations + allocation_count; each++) {
        Digests digests;
        if (each->to && !status && (each->content != FILLED || watch->length > MOST_NOTES)) whole = false;
        else if (each->to && !status && !(status = digest_allocation(each, &digests))) {
            const char *comma = watch->notes[watch->length - 1] == '{' ? "" : ",";
            note(watch, "%s\"%s\":[\"%lx\",", comma, each->name, digests.exact);
            note(watch, digests.changed ? "\"%lu:%lx\"]" : "\"\"]", digests.changed, digests.loose);
        }
        each->from = each->to = 0;
    }
    note(watch, "}");
    if (status) watch->length = start, note(watch, ",\"waited\":%d", status);
    if (status || !whole) note(watch, ",\"unchecked\":true");
}

// Such as a module's variable, of which only the bytes that a flat copy wrote are known to be there.
static void note_elsewhere(Watch *watch, Box target, bool flat) {
    Allocation written = {.base = target.address, .size = target.width, .to = target.width};
    Digests digests;
    if (!flat || digest_allocation(&written, &digests)) note(watch, ",\"unchecked\":true");
    else
        note(watch, ",\"memory\":{\"elsewhere\":[\"%lx\",\"%lu:%lx\"]}", digests.exact, digests.changed, digests.loose);
    forget_digests(&written);
}

static void after_work(const Call *call, Watch *watch) {
    const Role role = call->row->role;
    const Word stream = stream_of(call);
    if (is_captured(stream)) return;
    const Box download = role == MOVE ? box_of(call, "dst", true) : (Box){0};
    const bool blocking = !strstr(call->row->function, "Async");
    if (download.address && blocking && awaited) downloads_arrive(call, identity(stream), watch->downloads);
    const int status = watch->waits && !(download.address && blocking) ? wait_for(stream) : SUCCESS;
    if (download.address && !status && (blocking || watch->waits)) return note_host(watch, "data", download);
    if (download.address && (!status || status == NOT_READY))
        return await_download(call, download, identity(stream)), note(watch, ",\"later\":true");
    if (!watch->waits || status == NOT_READY) return settle(false), note(watch, may_wait ? ",\"unchecked\":true" : "");
    const Box target = role == MOVE ? box_of(call, "dst", false) : (Box){0};
    const Word extent =
        target.width + 4 * input(call, "N") + target.height * target.pitch + target.depth * target.slice;
    if (target.address && !status && !allocation_at(target.address))
        return note_elsewhere(watch, target, has(call, "ByteCount"));
    role == LAUNCH ? mark_parameters(call) : role == MOVE ? mark(target.address, extent + WINDOW) : mark_everything();
    note_memory(watch, status);
}

// Gives the handle if this is its first use. After a second, it may be written by another road.
static Word use_physical(Word handle) {
    for (Allocation *each = allocations; each < allocations + allocation_count; each++)
        if (each->fresh == handle) each->fresh = 0;
    for (Word *fresh = unmapped; fresh < unmapped + MOST_FRESH; fresh++)
        if (*fresh == handle) return *fresh = 0, handle;
    return 0;
}

static bool is_on_device(Word properties) {
    int start[3];  // of a CUmemAllocationProp, whose third member is its place
    return peek(start, properties, sizeof start) && start[2] == 1;
}

static void after_allocating(const Call *call, Watch *watch) {
    const Role role = call->row->role;
    const Word base = role == REGISTER ? input(call, "p") : role == MAP ? input(call, "ptr") : output(call, 0);
    const Word size = has(call, "Height") ? output(call, 1) * input(call, "Height") : input(call, "bytesize") ?: input(call, "size");
    if (!base || !size) return;
    Allocation *made = add_allocation(base, size, role == PIN || role == REGISTER, call->thread);
    if (role == REGISTER) {  // it holds what the application put there
        made->content = FILLED;
    } else if (role == MAP) {
        made->mapped = true, made->content = UNKNOWN;
        made->fresh = use_physical(input(call, "handle"));
    } else if (!may_wait || (has(call, "hStream") && is_captured(stream_of(call)))) {
        made->content = UNKNOWN;
    } else if (role == PIN || (watch->waits && !(has(call, "hStream") && wait_for(stream_of(call))))) {
        fill(made);
    } else if (!strcmp(call->row->function, "cuMemAllocManaged")) {  // the host may write it before we could
        made->content = UNKNOWN;
    } else {
        unfilled++;
    }
}

// Physical memory that is mapped for the first time can be filled once it may be written.
static void after_granting(const Call *call) {
    const Word start = input(call, "ptr"), end = start + input(call, "size");
    for (Allocation *in = allocation_at(start); in && in->base < end; in = allocation_at(in->base + in->size))
        if (may_wait && in->fresh) in->content = UNFILLED, in->fresh = 0, unfilled++;
}

static void drop_the_dead(void) {
    for (size_t at = allocation_count; at--;)
        if (CALL("cuPointerGetAttribute", (Word) & (Word){0}, MEMORY_TYPE, allocations[at].base))
            drop_allocations(allocations[at].base, 1);
}

static bool concerns_memory(Role role) {
    return role >= FIRST_ABOUT_MEMORY || ((role == POLL || role == WAIT || role == RECORD) && (awaited || gate));
}

void before(const Call *call, Watch *watch) {
    const Role role = call->row->role;
    watch->downloads = downloads_queued;
    if (role < FIRST_ABOUT_MEMORY) return;
    pthread_mutex_lock(&turn);
    watch->waits = may_wait && !captures && !gate;
    if (watch->waits) settle(true);
    if (role == RELEASE) drop_allocations(call->args->words[0], input(call, "size") ?: 1);
    const Box upload = role == MOVE && !captures ? box_of(call, "src", true) : (Box){0};
    if (upload.address && (watch->waits || !allocation_at(upload.address))) note_host(watch, "upload", upload);
    if (!watch->waits) pthread_mutex_unlock(&turn);  // the call may block until another thread's has been made
}

void after(const Call *call, int status, Watch *watch) {
    const Role role = call->row->role;
    static size_t created;
    if (!concerns_memory(role)) return;
    if (!watch->waits) pthread_mutex_lock(&turn);
    if (role == END && captures && (status == CAPTURE_INVALIDATED || status == CAPTURE_UNJOINED)) captures--;
    const Word stream = has(call, "hStream") ? identity(stream_of(call)) : 0;
    switch (status ? OTHER : role) {
        case POLL:
        case WAIT:
            if (!has(call, "hEvent") && (!stream || stream == gate)) gate = 0;
            downloads_arrive(call, stream, watch->downloads);
            break;
        case RECORD: note_event(input(call, "hEvent"), stream); break;
        case BEGIN: captures++; break;
        case END: captures -= captures > 0; break;
        case GATE: close_gate(stream_of(call)); break;
        case CREATE: unmapped[created++ % MOST_FRESH] = is_on_device(call->args->words[2]) ? output(call, 0) : 0; break;
        case SHARE: use_physical(input(call, "handle")), settle(false); break;
        case ALLOCATE:
        case PIN:
        case REGISTER:
        case MAP: after_allocating(call, watch); break;
        case GRANT: after_granting(call); break;
        case RESET: drop_the_dead(); break;
        case LAUNCH:
        case MOVE:
        case REPLAY: after_work(call, watch); break;
        default: break;
    }
    pthread_mutex_unlock(&turn);
}
