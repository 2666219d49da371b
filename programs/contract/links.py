"""The driver's compiler and linker: each option through each call that takes options, logs, and links of parts."""

import secrets
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from gpuvet import CallFailed, Data, Gpu, Wrong, poisoned, program
from gpuvet.oracles.contract import links as oracle
from gpuvet.oracles.contract.links import WORDS
from gpuvet.programs.support import images
from gpuvet.programs.support.images import PTX_HEADER, Options
from gpuvet.programs.support.pages import host_array

_WITH_LOGS = ["cuModuleLoadDataEx", "cuLibraryLoadData", "cuLibraryLoadFromFile", "cuLinkCreate"]
_TAKERS = [*_WITH_LOGS, "cuLinkAddData", "cuLinkAddFile"]
_ENTRY = ".visible .entry run(.param .u64 out) %s { .reg .u64 a; .reg .u32 r<99>; ld.param.u64 a, [out];\n%s ret; }\n"
_CALLER = ".extern .func (.reg .u32 y) elsewhere(.reg .u32 x);\n.extern .global .u32 key;\n" + _ENTRY % (
    "",
    "ld.global.u32 r0, [key]; call (r1), elsewhere, (r0); st.global.u32 [a], r1;",
)
_CALLEE = """.visible .global .u32 key = %d;
.visible .func (.reg .u32 y) elsewhere(.reg .u32 x) { xor.b32 y, x, 7; ret; }
"""


class Row(NamedTuple):
    """Options, and the limits that they put on a kernel which would take more registers than any of these."""

    options: dict[str, int]
    registers: int = 255
    threads: int = 0  # its largest block, where the options decide that
    directive: str = ""


_ROWS = {
    "registers": Row({"OPTIMIZATION_LEVEL": 3, "MAX_REGISTERS": 32}, registers=32),
    "threads": Row({"THREADS_PER_BLOCK": 1024}, registers=64, threads=1024),
    "largest_block": Row({"MAX_THREADS_PER_BLOCK": 96}, threads=96),
    "least_blocks": Row({"MAX_THREADS_PER_BLOCK": 256, "MIN_CTA_PER_SM": 4}, registers=64, threads=256),
    "directive_kept": Row({"MAX_THREADS_PER_BLOCK": 96}, threads=64, directive=".maxntid 64"),
    "directive_overridden": Row({"MAX_THREADS_PER_BLOCK": 96, "OVERRIDE_DIRECTIVE_VALUES": 1}, 255, 96, ".maxntid 64"),
    "unoptimised": Row({"OPTIMIZATION_LEVEL": 0, "CACHE_MODE": 1}),
    "debug": Row({"GENERATE_DEBUG_INFO": 1}),
    "relocatable": Row({"GENERATE_LINE_INFO": 1, "POSITION_INDEPENDENT_CODE": 1, "CACHE_MODE": 2}),
}


def _ptx(text: str) -> bytes:
    return f"{PTX_HEADER}{text}\0".encode()


def _needs(case: dict[str, Any]) -> list[str]:
    """Libraries are as new as the newest of the options."""
    return ["libraries" if "Library" in case["by"] or case.get("options", "registers") != "registers" else "libcuda"]


@program(
    oracle=oracle.compiled,
    cases={"by": _TAKERS, "options": ["registers"]},
    needs=_needs,
    covers=lambda case: [] if "Library" in case["by"] else [case["by"]],
)
@program(oracle=oracle.compiled, cases={"by": _TAKERS, "options": list(_ROWS)[1:]}, needs=_needs, level="full")
def compiled(gpu: Gpu, data: Data, by: str, options: str) -> Iterator[Any]:
    """A kernel compiled with the options gives the right answer, and keeps to the limits that they set."""
    row = _ROWS[options]
    loads = "".join(f"ld.volatile.global.u32 r{at}, [a+{4 * at}];\n" for at in range(WORDS))
    stores = "".join(f"st.volatile.global.u32 [a+{4 * at}], r{WORDS - 1 - at};\n" for at in range(WORDS))
    module = images.load(gpu, by, _ptx(_ENTRY % (row.directive, loads + stores)), Options(gpu, **row.options))
    yield images.run(gpu, module, "run", gpu.upload(data.bits("x", WORDS)))
    function, names = gpu.cu.cuModuleGetFunction(module, b"run"), driver.CUfunction_attribute
    registers = gpu.cu.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_NUM_REGS, function)
    threads = gpu.cu.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
    kept = registers <= row.registers and row.threads in (0, threads)
    yield "none" if kept else f"{registers} registers and at most {threads} threads, with {row.options}"


_LOGS = [("info", 4000), ("error", 4000), ("error", 16)]


@program(
    oracle=oracle.logs, cases=[{"by": by, "log": log, "room": n} for by in _WITH_LOGS for log, n in _LOGS], needs=_needs
)
@program(oracle=oracle.logs, cases={"by": _WITH_LOGS, "log": ["info"], "room": [16]}, needs=_needs, level="full")
def logs(gpu: Gpu, data: Data, by: str, log: str, room: int) -> Iterator[Any]:
    """A log is written, ended and kept within its room, and its size and the time come back among the options."""
    buffer, name = poisoned(room + 64), f"{log.upper()}_LOG_BUFFER"
    given: dict[str, Any] = {name: buffer, f"{name}_SIZE_BYTES": room, "WALL_TIME": 2**32 - 1, "LOG_VERBOSE": 1}
    options = Options(gpu, **given)
    # The comment keeps it out of the driver's cache, from which code comes with no log.
    code = _ptx(f"// {secrets.token_hex(8)}\n" + _ENTRY % ("", "nonsense;" if log == "error" else ""))
    try:
        images.load(gpu, by, code, options)
        yield "CUDA_SUCCESS"
    except CallFailed as failure:
        if failure.status == "missing":
            raise
        yield failure.status
    text, ended, _ = buffer[:room].tobytes().partition(b"\0")
    yield "text" if text and ended and text.isascii() else "empty" if ended and not text else "unwritten or unended"
    yield np.count_nonzero(buffer[room:] != poisoned(64))
    yield options.output(f"{name}_SIZE_BYTES") - len(text)
    milliseconds = options.output("WALL_TIME", "f")
    yield "written" if 0 <= milliseconds < 600_000 else milliseconds


def _header(address: int) -> bytes:
    if not address or address % 2:
        raise Wrong(f"cuLinkComplete returned success and a cubin at {address:#x}")
    return host_array(address, 64).tobytes()


@program(oracle=oracle.linked, needs=["libcuda"], covers=["cuLinkComplete", "cuLinkDestroy"])
def linked(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Two links at once each join their own parts, and a copy of the cubin loads after its link is destroyed."""
    states = [gpu.cu.cuLinkCreate(0, None, None) for _ in range(2)]
    for state, key in zip(states, data.bits("keys", 2), strict=True):
        images.add(gpu, state, "cuLinkAddFile", _ptx(_CALLEE % key))
    for state in states:
        images.add(gpu, state, "cuLinkAddData", _ptx(_CALLER))
    for state, (address, size) in [(state, gpu.cu.cuLinkComplete(state)) for state in states]:
        segments, sections, *sizes = struct.unpack_from("<32xQQ6x4H", _header(address))
        yield 0 <= size - max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]) < 256
        cubin = host_array(address, size).tobytes()
        gpu.cu.cuLinkDestroy(state)
        yield images.run(gpu, images.module(gpu, cubin), "run", gpu.alloc(1))


@program(oracle=oracle.target, cases={"architecture": [75, 80]}, needs=["libcuda"], level="full")
def target(gpu: Gpu, data: Data, architecture: int) -> Iterator[Any]:
    """A link compiles for the architecture that it is told to, whatever the device's is."""
    state = images.link(gpu, Options(gpu, TARGET=architecture))
    images.add(gpu, state, "cuLinkAddData", _ptx(_ENTRY % ("", "")))
    header = _header(gpu.cu.cuLinkComplete(state)[0])
    yield header[images.architecture_at(header)]


@program(oracle=oracle.unresolved, needs=["libcuda"])
def unresolved(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A link that lacks a part is refused, and the log that it was created with says what is missing."""
    log = np.zeros(4000, np.uint8)
    state = images.link(gpu, Options(gpu, ERROR_LOG_BUFFER=log, ERROR_LOG_BUFFER_SIZE_BYTES=log.size))
    images.add(gpu, state, "cuLinkAddData", _ptx(_CALLER))
    yield "completed" if gpu.code.cuLinkComplete(state) == "CUDA_SUCCESS" else "refused"
    yield b"elsewhere" in log.tobytes()
