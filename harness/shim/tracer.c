// Writes a line before each call and one after it, in the format of docs/formats.md.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tracer.h"

enum { STREAK = 16 };  // polls in vain, after which a thread's queries are written only if they have news
static const char *const routes[] = {"linked", "dlsym", "cuGetProcAddress"};

static Word calls;
static int threads;
static bool lockstep, called[1 << 12];
static double hang_seconds;
static __thread struct {
    int number, polls;
    double polling_since, last_poll;
} thread;

static void in_child(void) { calls = threads = 0, memset(&thread, 0, sizeof thread), forget_watches(); }

static void start(void) {
    const char *options = getenv("GPUVET_TRACE_OPTIONS") ?: "";
    may_wait = strstr(options, "waits"), lockstep = strstr(options, "lockstep"), hang_seconds = atof(options);
    pthread_atfork(NULL, NULL, in_child);
}

static void say_call(const Entry *entry, Call *call, double since) {
    const Row *row = entry->row;
    lock();
    call->number = ++calls, call->thread = thread.number = thread.number ?: ++threads;
    say("{\"call\":%lu,\"thread\":%d,\"function\":\"%s\",\"symbol\":\"%s\",\"route\":\"%s\",\"in\":", call->number,
        call->thread, row->function, row->symbol, routes[entry->route]);
    say_inputs(call);
    say("}\n");
    // A call may end the machine. That is likeliest the first time that its function is called.
    bool *seen = &called[row->since ? row - rows : row_count];
    if (lockstep || !*seen) *seen = true, wait_for_host();
    note_in_flight(thread.number, since ?: now());
    unlock();
}

// True if the call was one more of a thread that does nothing but poll.
static bool in_vain(Role role, int status) {
    if (role == POLL && status == NOT_READY) {
        const double time = now();
        if (!thread.polls++ || time - thread.last_poll > 1) thread.polling_since = time;
        thread.last_poll = time, note_polling(time - thread.polling_since);
    } else if (role != QUERY || status != SUCCESS) {
        thread.polls = 0;
    }
    return thread.polls;
}

int around(const Entry *entry, Args *args) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!getenv("GPUVET_TRACE") && !calls) return pass_on(entry, args);
    pthread_once(&once, start);
    const Role role = entry->row->role;
    const bool quiet = thread.polls > STREAK && (role == POLL || role == QUERY);
    Call call = {entry->row, args, 0, thread.number};
    Watch watch = {0};
    if (role == LAUNCH) name_kernel(&call);
    quiet ? note_in_flight(thread.number, now()) : say_call(entry, &call, 0);
    before(&call, &watch);
    const int status = pass_on(entry, args);
    after(&call, status, &watch);
    if (in_vain(role, status) && quiet) {
        if (role != POLL || thread.last_poll - thread.polling_since < hang_seconds)
            return note_in_flight(thread.number, 0), status;
        say_call(entry, &call, thread.polling_since);  // work that never ends is a hang, whichever call waits for it
        for (;;) pause();
    }
    if (quiet) say_call(entry, &call, 0);
    lock();
    say("{\"return\":%lu,\"status\":", call.number);
    say_status(status);
    say(",\"out\":");
    status ? say("{}") : say_outputs(&call);
    say("%s}\n", watch.notes ?: "");
    note_in_flight(thread.number, 0);
    unlock();
    free(watch.notes);
    return status;
}
