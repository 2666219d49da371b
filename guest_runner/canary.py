"""--canary: after each kernel, one thread reads a guard word of each buffer that the kernel was given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuvet.guest_runner.buffers import Buffer
from gpuvet.guest_runner.errors import Wrong
from gpuvet.guest_runner.kernels import Kernel
from gpuvet.oracles.data import Array


class Canary:
    def __init__(self, kernel: Kernel, counts: Buffer) -> None:
        self.counts = counts  # reads, and wrong reads
        self._kernel = replace(kernel, after_launch=None)
        self._launched = 0

    def follow(self, stream: Any, args: Sequence[Any]) -> None:
        for allocation in dict.fromkeys(arg.allocation for arg in args if isinstance(arg, Buffer)):
            self._kernel.grid(1, 1, stream=stream)(allocation.base, allocation.guard_byte * 0x01010101, self.counts)
            self._launched += 1

    def judge(self, counts: Array) -> None:
        reads, wrong = map(int, counts)
        if wrong:
            raise Wrong(f"canary: {wrong} of {reads} reads of a known word were wrong: memory was not mapped as it ran")
        # Not `reads < launched`: a captured launch runs once for each replay of its graph, which may be never.
        if self._launched and not reads:
            raise Wrong(f"canary: none of {self._launched} reads of a known word took place")
