// Every thread applies its word to a row of cells, each by another atomic operation.
#pragma once

enum { CELLS = 16 };

__device__ inline void apply_all(u64 *cells, u32 word) {
    const u64 wide = (u64)word << 29 | word;
    atomicAdd((u32 *)&cells[0], word);
    atomicSub((u32 *)&cells[1], word);
    atomicMin((int *)&cells[2], (int)word);
    atomicMax((u32 *)&cells[3], word);
    atomicXor((u32 *)&cells[4], word);
    atomicOr((u32 *)&cells[5], 1u << word % 29);
    atomicAnd((u32 *)&cells[6], ~(1u << word % 29));
    atomicInc((u32 *)&cells[7], 100);
    atomicAdd(&cells[8], wide);
    atomicMax(&cells[9], wide);
    atomicAdd((float *)&cells[10], (float)(word % 256));
    atomicAdd((double *)&cells[11], (double)word);
    atomicMax((int *)&cells[12], (int)word);
    atomicMin((u32 *)&cells[13], word);
    atomicMin((long long *)&cells[14], (long long)(wide << 3));
    atomicDec((u32 *)&cells[15], 100);
}

extern "C" __global__ void atomics_global(u64 *cells, const u32 *words) { apply_all(cells, words[thread_index()]); }

// For one block.
extern "C" __global__ void atomics_shared(u64 *cells, const u32 *words) {
    __shared__ u64 near[CELLS];
    if (threadIdx.x < CELLS) near[threadIdx.x] = cells[threadIdx.x];
    __syncthreads();
    apply_all(near, words[threadIdx.x]);
    __syncthreads();
    if (threadIdx.x < CELLS) cells[threadIdx.x] = near[threadIdx.x];
}

// The values that atomics return: no ticket twice, no exchanged value lost, and one winner of a compare-and-swap.
extern "C" __global__ void tickets(u32 *cells, u32 *drawn, u32 *exchanged) {
    const u32 me = thread_index();
    drawn[me] = atomicAdd(&cells[0], 1);
    exchanged[me] = atomicExch(&cells[1], me + 1);
    if (atomicCAS(&cells[2], 0, me + 1) == 0) atomicAdd(&cells[3], 1);
}
