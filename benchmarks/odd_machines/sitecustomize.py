"""Turns the software device into the odd machine that $ODD names, as a target's Python imports it."""

import os
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

ODD = os.environ.get("ODD", "")


def change(name: str, module: Any) -> None:
    match name, ODD:
        case "api.streams", _:  # a real machine has its device to itself, so events leave out others' turns
            module.time = SimpleNamespace(perf_counter=time.process_time)
        case "memory", "memory":
            module.CAPACITY //= 2
        case "api.device", "multiprocessors":
            module.ATTRIBUTES["MULTIPROCESSOR_COUNT"] //= 2
        case "api.device", "model":
            status = module.cuda.CUresult.CUDA_SUCCESS
            module.DeviceCalls.cuDeviceGetName = lambda _, size, __: (status, b"another model".ljust(size, b"\0"))
        case "ptx.run", "slow" | "wrong":
            module.run = (slowly if ODD == "slow" else wrongly)(module.run)


def slowly(run: Any) -> Any:
    def slow(*arguments: Any) -> None:
        start = time.process_time()
        run(*arguments)
        end = start + 2.5 * (time.process_time() - start)
        while time.process_time() < end:
            pass

    return slow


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
