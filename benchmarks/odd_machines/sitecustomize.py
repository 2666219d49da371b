"""Turns the software device into the odd machine that $ODD names, as a target's Python imports it.

A real machine has its GPU to itself. These share a few cores, on which sound ones would differ twofold, so their events
read a clock that only kernels advance. Timings that a program takes by the host's clock keep all their noise.
"""

import os
import random
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

ODD = os.environ.get("ODD", "")
SCATTER = 0.05  # between machines, and again between one machine's kernels
KERNEL_SECONDS = 0.01 * (2.5 if ODD == "slow" else 1) * random.lognormvariate(0, SCATTER)
clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)


def change(name: str, module: Any) -> None:
    match name, ODD:
        case "api.streams", _:
            module.time = clock
        case "memory", "memory":
            module.CAPACITY //= 2
        case "api.device", "multiprocessors":
            module.ATTRIBUTES["MULTIPROCESSOR_COUNT"] //= 2
        case "api.device", "model":
            status = module.cuda.CUresult.CUDA_SUCCESS
            module.DeviceCalls.cuDeviceGetName = lambda _, size, __: (status, b"another model".ljust(size, b"\0"))
        case "ptx.run", _:
            module.run = timed(wrongly(module.run) if ODD == "wrong" else module.run)


def timed(run: Any) -> Any:
    def run_and_tick(*arguments: Any) -> None:
        run(*arguments)
        clock.now += KERNEL_SECONDS * random.lognormvariate(0, SCATTER)

    return run_and_tick


def wrongly(run: Any) -> Any:
    def without_the_last_block(kernel: Any, launch: Any, footprint: Any) -> None:
        blocks, *others = launch.grid
        run(kernel, launch._replace(grid=(blocks - (blocks > 16), *others)), footprint)

    return without_the_last_block


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any, _: object = None) -> ModuleSpec | None:
        part = name.partition("gpuvet.guest_runner.software.")[2]
        spec: Any = part and PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module: ModuleType) -> None:
            execute(module)
            change(part, module)

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, Finder)
