#pragma once
#include "../launches/survey.cuh"
#include "../ordering/slow_step.cuh"

// One node of a dependency graph: steps its own word by those of the nodes in the mask, read before it lingers.
extern "C" __global__ void combine(volatile u32 *words, u32 node, u64 parents, u64 nanoseconds) {
    u32 value = stepped(words[node], node);
    for (u32 parent = 0; parent < node; parent++)
        if (parents >> parent & 1) value = stepped(value, words[parent]);
    linger(nanoseconds);
    words[node] = value;
}
