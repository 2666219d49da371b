// A process's lines go through a mapped file, which outlives a kill. guest_runner/collector.py empties it.
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tracer.h"

enum { SLOTS = 507, ROOM = 4 << 20 };
typedef struct {
    Word written, taken, wanted, pid;  // `wanted` bytes are to be safe on the host before they count as taken
    double since[SLOTS];               // by thread: when its call began
    double longest_polling;
    char text[ROOM];
} Ring;

static Ring *ring;
static Word cursor;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void in_child(void) { ring = NULL, cursor = 0, mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

static void open_ring(void) {
    char path[4200];
    snprintf(path, sizeof path, "%s/%020.6f-%d", getenv("GPUVET_TRACE"), now(), getpid());
    const int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || posix_fallocate(fd, 0, sizeof *ring) ||
        (ring = mmap(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED) {
        dprintf(2, "gpuvet: cannot write the trace to %s\n", path);
        _exit(125);  // going on unseen could pass for agreement
    }
    close(fd);
    ring->pid = getpid();
    pthread_atfork(NULL, NULL, in_child);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void lock(void) {
    pthread_mutex_lock(&mutex);
    if (!ring) open_ring();
}

static void publish(void) { __atomic_store_n(&ring->written, cursor, __ATOMIC_RELEASE); }

static void wait_until_taken(Word count) {
    while (__atomic_load_n(&ring->taken, __ATOMIC_ACQUIRE) < count) publish(), usleep(50);
}

void unlock(void) {
    publish();
    pthread_mutex_unlock(&mutex);
}

static void put(const char *text, size_t size) {
    if (cursor + size > ROOM) wait_until_taken(cursor + size - ROOM);
    const size_t at = cursor % ROOM, first = size < ROOM - at ? size : ROOM - at;
    memcpy(ring->text + at, text, first);
    memcpy(ring->text, text + first, size - first);
    cursor += size;
}

void say(const char *format, ...) {
    static char text[1 << 20];
    if (!strchr(format, '%')) return put(format, strlen(format));
    va_list values;
    va_start(values, format);
    const size_t size = vsnprintf(text, sizeof text, format, values);
    va_end(values);
    put(text, size < sizeof text ? size : sizeof text - 1);
}

void wait_for_host(void) {
    __atomic_store_n(&ring->wanted, cursor, __ATOMIC_RELEASE);
    wait_until_taken(cursor);
}

void note_in_flight(int thread, double since) { ring->since[thread % SLOTS] = since; }

void note_polling(double seconds) {
    if (seconds > ring->longest_polling) ring->longest_polling = seconds;
}

// A thread may be in a call as its process exits. This line says that such a call did not hang or crash.
__attribute__((destructor)) static void at_exit(void) {
    if (ring) lock(), say("{\"exit\":true}\n"), unlock();
}
