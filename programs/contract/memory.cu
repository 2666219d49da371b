#include "step.cuh"

// A thread for each allocation, which is a run of words.
struct Span {
    u32 *start;
    u64 words;
};

extern "C" __global__ void mark_spans(const Span *spans, const u32 *marks, u64 n) {
    const u64 at = thread_index();
    if (at < n)
        for (u64 word = 0; word < spans[at].words; word++) spans[at].start[word] = marks[at];
}

// Gives each one's first word, inverted if another of its words differs.
extern "C" __global__ void read_spans(const Span *spans, u32 *marks, u64 n) {
    const u64 at = thread_index();
    if (at >= n) return;
    marks[at] = spans[at].start[0];
    for (u64 word = 1; word < spans[at].words; word++)
        if (spans[at].start[word] != spans[at].start[0]) marks[at] = ~spans[at].start[0];
}
