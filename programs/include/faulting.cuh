// One kernel for each kind of device fault; programs/errors/faulting.py launches them. `zero` hides constants.
#pragma once

extern "C" __global__ void fault_illegal_load(u32 *word, u64 zero) { *word = *(volatile u32 *)(zero + 0x100); }
extern "C" __global__ void fault_illegal_atomic(u32 *word, u64 zero) { atomicAdd((u32 *)(zero + 0x100), 1); }
extern "C" __global__ void fault_misaligned(u32 *word, u64 zero) { *(volatile u32 *)((u64)word + zero + 1) = 1; }
extern "C" __global__ void fault_trap(u32 *word, u64 zero) { __trap(); }
extern "C" __global__ void fault_assert(u32 *word, u64 zero) { assert(zero != 0); }

extern "C" __global__ void fault_shared_range(u32 *word, u64 zero) {
    __shared__ u32 words[32];
    ((volatile u32 *)words)[zero + (1 << 20)] = 1;
}
