"""What a sequence is made of: steps, the calls that they name, and the bytes that each touches."""

import base64
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

MAX_SIZE = 16 << 20  # of one buffer
MAX_STEPS = 1_000_000
MAX_CHECKS = 20_000  # each prints a line, and the runner limits those
TABLE = 4000  # bytes in the parameter that `spell` takes by value
SHARED = 64 << 10  # bytes of dynamic shared memory for `stage`: more than a kernel has without opting in

# Kinds of memory. "pooled" is from cuMemAllocAsync, and "registered" is "pageable" while it is page-locked.
DEVICE = frozenset({"device", "pooled", "managed"})
HOST = frozenset({"pageable", "registered", "pinned"})
KERNEL_REACH = DEVICE | {"pinned"}
HOST_REACH = HOST | {"managed"}
NONE: frozenset[str] = frozenset()


class Step(NamedTuple):
    """One driver call, or one thing that the host does itself. Objects go by number; stream 0 is the default one."""

    call: str
    dst: int = 0  # the buffer that is written, made or freed
    dst_at: int = 0
    src: int = 0
    src_at: int = 0
    size: int = 0  # bytes: of one row, if there are several
    value: int = 0  # what to fill with, a pattern's key, or flags
    stream: int = 0
    event: int = 0
    graph: int = 0
    rows: int = 1
    dst_pitch: int = 0
    src_pitch: int = 0
    depth: int = 1
    gap: int = 0  # unused rows between slices
    block: int = 1  # threads
    axis: int = 0  # along which the grid lies
    thread: int = 0  # 1 if a new thread of the host makes the launch


class Form(NamedTuple):
    """What the steps of one name take and do."""

    kind: str  # names the method for it, in the rules, the executor and the C export alike
    fields: tuple[str, ...]
    dst: frozenset[str] = NONE  # the memory that it takes there
    src: frozenset[str] = NONE
    unit: int = 1  # bytes in an element
    memory: str = ""  # the kind that it makes
    flags: tuple[int, ...] = ()
    needs: str = ""


def _fields(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _with_async(name: str, call: Form) -> dict[str, Form]:
    return {name: call, f"{name}Async": call._replace(fields=(*call.fields, "stream"))}


_NEW, _WRITE, _COPY = _fields("dst size"), _fields("dst dst_at size value"), _fields("dst dst_at src src_at size")
_LAUNCH = _fields("block axis stream thread")
_COPY_2D = (*_COPY, "rows", "dst_pitch", "src_pitch")
_ANY = DEVICE | HOST

CALLS = {
    "malloc": Form("allocate", _NEW, memory="pageable"),
    "cuMemAlloc": Form("allocate", _NEW, memory="device"),
    "cuMemAllocPitch": Form("allocate", (*_NEW, "rows"), memory="device"),
    "cuMemAllocManaged": Form("allocate", (*_NEW, "value"), memory="managed", flags=(1,), needs="concurrent_managed"),
    "cuMemAllocAsync": Form("allocate", (*_NEW, "stream"), memory="pooled", needs="pools"),
    "cuMemAllocHost": Form("allocate", _NEW, memory="pinned"),
    "cuMemHostAlloc": Form("allocate", (*_NEW, "value"), memory="pinned", flags=(0, 1, 2, 3), needs="mapped_host"),
    "cuMemHostRegister": Form("lock", ("dst",), frozenset({"pageable"}), memory="registered", needs="host_register"),
    "cuMemHostUnregister": Form("lock", ("dst",), frozenset({"registered"}), memory="pageable"),
    "free": Form("free", ("dst",), frozenset({"pageable"})),
    "cuMemFree": Form("free", ("dst",), DEVICE),
    "cuMemFreeAsync": Form("free", ("dst", "stream"), frozenset({"pooled"})),
    "cuMemFreeHost": Form("free", ("dst",), frozenset({"pinned"})),
    "repeat": Form("repeat", ("value",)),  # the steps from here to `end`, that many times
    "end": Form("repeat", ()),
    "write": Form("write", _WRITE, HOST_REACH),
    "check": Form("check", _fields("src src_at size"), src=HOST_REACH),
    **_with_async("cuMemcpyHtoD", Form("copy", _COPY, DEVICE, HOST)),
    **_with_async("cuMemcpyDtoH", Form("copy", _COPY, HOST, DEVICE)),
    **_with_async("cuMemcpyDtoD", Form("copy", _COPY, DEVICE, DEVICE)),
    **_with_async("cuMemcpy", Form("copy", _COPY, _ANY, _ANY)),
    **_with_async("cuMemcpy2D", Form("copy", _COPY_2D, _ANY, _ANY)),
    "cuMemcpy2DUnaligned": Form("copy", _COPY_2D, _ANY, _ANY),
    **_with_async("cuMemcpy3D", Form("copy", (*_COPY_2D, "depth", "gap"), _ANY, _ANY)),
    "paint": Form("launch", (*_WRITE, *_LAUNCH), KERNEL_REACH),
    "spell": Form("launch", (*_WRITE, *_LAUNCH), KERNEL_REACH),
    "stage": Form("launch", (*_WRITE, *_LAUNCH), KERNEL_REACH, needs="large_shared"),
    "stir": Form("launch", (*_WRITE, *_LAUNCH), KERNEL_REACH),
    "mix": Form("launch", (*_COPY, "value", *_LAUNCH), KERNEL_REACH, KERNEL_REACH),
    "stall": Form("stall", ("stream",)),
    "cuStreamCreate": Form("create", ("stream", "value"), flags=(0, 1)),
    "cuStreamDestroy": Form("destroy", ("stream",)),
    "cuEventCreate": Form("create", ("event", "value"), flags=(0, 1, 2, 3)),
    "cuEventDestroy": Form("destroy", ("event",)),
    "cuEventRecord": Form("record", ("event", "stream")),
    "cuStreamWaitEvent": Form("follow", ("stream", "event")),
    "cuCtxSynchronize": Form("wait", ()),
    "cuStreamSynchronize": Form("wait", ("stream",)),
    "cuEventSynchronize": Form("wait", ("event",)),
    "cuStreamQuery": Form("wait", ("stream",)),  # the queries repeat until the work is done
    "cuEventQuery": Form("wait", ("event",)),
    "cuStreamBeginCapture": Form("begin", ("stream", "value"), flags=(0, 1, 2), needs="graphs"),
    "cuStreamEndCapture": Form("end", ("stream", "graph")),
    "cuGraphInstantiate": Form("instantiate", ("graph",)),
    "cuGraphLaunch": Form("replay", ("graph", "stream")),
    "cuGraphDestroy": Form("discard", ("graph",)),
    "cuGraphExecDestroy": Form("discard", ("graph",)),
}
for _bits in (8, 16, 32):
    CALLS |= _with_async(f"cuMemsetD{_bits}", Form("fill", _WRITE, DEVICE, unit=_bits // 8))
    CALLS |= _with_async(f"cuMemsetD2D{_bits}", Form("fill", (*_WRITE, "rows", "dst_pitch"), DEVICE, unit=_bits // 8))

WORK = ("copy", "fill", "launch")
WAITS = [name for name, call in CALLS.items() if call.kind == "wait"]
FEATURES = tuple(call.needs for call in CALLS.values() if call.needs)


def driver_call(name: str) -> str | None:
    """The function of libcuda that a step of this name calls, if any."""
    if CALLS[name].kind in ("launch", "stall"):
        return "cuLaunchKernel"
    return name if name.startswith("cu") else None


_BY_HOST = {name for name in CALLS if not driver_call(name)}


def count_calls(steps: Iterable[Step]) -> int:
    return sum(step.call not in _BY_HOST for step in steps)


_NAMES, _NUMBERS = list(CALLS), {name: number for number, name in enumerate(CALLS)}
_new_step = functools.partial(tuple.__new__, Step)  # Step._make, with no Python to run


def pack(steps: Sequence[Step]) -> list[str]:
    """Generated steps as a few words, since the target waits while it reads them.

    The first is the order of the distinct steps. Each other is one of their fields, in as few bytes as it needs.
    """
    places = {step: place for place, step in enumerate(dict.fromkeys(steps))}
    names, *fields = zip(*places, strict=True)
    columns = [places[step] for step in steps], [_NUMBERS[name] for name in names], *fields
    narrow = (np.array(column, np.min_scalar_type(max(column))) for column in columns)
    return [column.dtype.str + base64.b64encode(column.data).decode() for column in narrow]


def unpack(packed: Sequence[str]) -> list[Step]:
    order, numbers, *fields = (np.frombuffer(base64.b64decode(word[3:]), word[:3]).tolist() for word in packed)
    distinct = list(map(_new_step, zip([_NAMES[number] for number in numbers], *fields, strict=True)))
    return [distinct[place] for place in order]


def loop(steps: Sequence[Step]) -> tuple[int, int, int]:
    """Where the repeated steps start and stop, and how often they run. Without a loop, there are none."""
    names = [step.call for step in steps]
    if "repeat" not in names:
        return len(steps), len(steps), 1
    start = names.index("repeat") + 1
    return start, [*names, "end"].index("end", start), steps[start - 1].value


def unrolled(steps: Sequence[Step], most: int = MAX_STEPS) -> list[Step]:
    """With the loop written out, at most `most` times."""
    start, stop, rounds = loop(steps)
    return [*steps[:start], *list(steps[start:stop]) * min(rounds, most), *steps[stop:]]


def needs(steps: Iterable[Step]) -> tuple[str, ...]:
    return tuple(sorted({"unified_addressing", *(CALLS[name].needs for name in {s.call for s in steps})} - {""}))


def span(step: Step, pitch: int) -> int:
    """From the first byte of one side to just past its last."""
    return ((step.depth - 1) * (step.rows + step.gap) + step.rows - 1) * pitch + step.size


def grid(step: Step) -> list[int]:
    """Enough blocks for one thread a byte."""
    blocks = [1, 1, 1]
    blocks[step.axis] = -(-step.size // step.block)
    return blocks


def sides(step: Step) -> list[tuple[int, int, int, int, int]]:
    """For a 2D or 3D copy's destination and source: an offset into the buffer, the pitch, rows a slice, X and Y."""
    found = []
    for at, pitch in ((step.dst_at, step.dst_pitch), (step.src_at, step.src_pitch)):
        # As much of the offset as may goes into X and Y, so that the driver has them to get right.
        x = at % pitch if at % pitch + step.size <= pitch else 0
        y = min(at // pitch, step.gap) if "3D" in step.call else at // pitch
        found.append((at - y * pitch - x, pitch, step.rows + step.gap if "3D" in step.call else 0, x, y))
    return found
