// Downloads that no added wait follows. Each is hashed when the application has waited for it, and so may read it.
// The caller has the turn of watch.c.
#include <string.h>

#include "tracer.h"

enum { MOST = 1024 };
typedef struct {
    Call call;
    Box box;
    Word stream, order;
    unsigned nth;  // of its thread
} Download;

static Download downloads[MOST];
static struct {
    Word event, stream, order;
} records[MOST];
static Word recorded;
Word downloads_queued;
int awaited;

static void forget(int at) { memmove(downloads + at, downloads + at + 1, (--awaited - at) * sizeof *downloads); }

void await_download(const Call *call, Box box, Word stream) {
    static __thread unsigned count;
    for (int at = awaited - 1; at >= 0; at--)
        if (downloads[at].box.address == box.address) forget(at);  // its wait was one that we cannot follow
    if (awaited == MOST) forget(0);
    downloads[awaited++] = (Download){*call, box, stream, ++downloads_queued, ++count};
}

void note_event(Word event, Word stream) {
    const Word at = recorded++ % MOST;
    records[at].event = event, records[at].stream = stream, records[at].order = downloads_queued;
}

// With a stream of 0, it waited for an event or else for the whole context.
void downloads_arrive(const Call *by, Word stream, Word up_to) {
    if (has(by, "hEvent")) {
        const Word event = input(by, "hEvent");
        Word back = 1;
        while (back <= MOST && records[(recorded - back) % MOST].event != event) back++;
        if (back > MOST) return;
        stream = records[(recorded - back) % MOST].stream, up_to = records[(recorded - back) % MOST].order;
    }
    for (int at = 0; at < awaited; at++) {
        const Download done = downloads[at];
        Digests digests;
        if ((stream && done.stream != stream) || done.order > up_to) continue;
        forget(at--);
        if (!digest_host(done.box, &digests)) continue;
        lock();
        say("{\"arrival\":%lu,\"thread\":%d,\"nth\":%u,\"function\":\"%s\",\"by\":\"%s\",\"data\":[\"%lx\",\"%lx\"]}\n",
            done.call.number, done.call.thread, done.nth, done.call.row->function, by->row->function, digests.exact,
            digests.loose);
        unlock();
    }
}
