"""What counts in a call's answer, and whether two runs gave the same one."""

import functools
import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import msgspec

from gpuvet.errors import UserError
from gpuvet.guest_runner.api.status import status_name

SUCCESS = "CUDA_SUCCESS"
AT_EXIT = "CUDA_ERROR_DEINITIALIZED"  # for what an application frees at its exit, if the driver's own handler ran first
_NAMED = re.compile(
    rb'"(?:(buffer|host)\d+(?:@\d+)?\+\d+|(?:array|context|event|function|graph\w*|greenCtx|library|linkState'
    rb'|mipmappedArray|module|node|physical|pool|stream|\w+Object|\w+ref|\w+Handle|\w+Desc|external\w+)\d+)"'
)
# These tell of the machine or the moment.
_UNSTEADY = re.compile(
    r"ElapsedTime|GetId\b|PCI|CLOCK_RATE|NUMA|BOARD_GROUP|cuCtxGetLimit.*STACK|cuFuncIsLoaded|cuLogs"
)
_UNSTEADY_OUTPUTS = ("free", "id_out", "graph_out", "numDependencies_out")
# What a device or a driver offers may rightly differ. That is no fault, but it may be why the application differs.
LIMITS = re.compile(
    r"cuDevice(GetAttribute|GetCount|TotalMem|ComputeCapability|CanAccessPeer|GetP2P|GetTexture)|cuMemGetInfo"
    r"|cuDriverGetVersion|cuGetProcAddress|Granularity|GetLimit|PriorityRange|GetLoadingMode"
)
_FREE_OUTPUTS = ("pPitch", "sizeOut", "pdptr")  # the driver's to choose

Pair = tuple[str, str]  # of digests: exact, and loose


class Answer(msgspec.Struct):
    status: str
    out: dict[str, Any] = {}
    memory: dict[str, Pair] | None = None
    data: Pair | None = None  # that a download brought
    upload: Pair | None = None
    waited: int = 0  # the status of the wait that was added
    unchecked: bool = False
    later: bool = False  # its data is in a line of its own

    @property
    def results(self) -> int:
        """1 if it wrote something that could have been compared."""
        return int(bool(self.memory or self.data or self.unchecked or self.later))


class Verdict(NamedTuple):
    compared: float = 1  # the share of its results that the reference holds steady
    differs: str = ""
    in_memory: bool = False  # the difference is in what it wrote
    doubt: str = ""  # why what follows may differ through no fault of the driver


_DECODER = msgspec.json.Decoder(Answer)
_NOT_READY = 600


def unnamed(text: bytes) -> bytes:
    return _NAMED.sub(rb'"*\1"', text)


@functools.lru_cache(4096)
def parse(answer: bytes) -> Answer:
    try:
        return _DECODER.decode(b"{" + answer)
    except msgspec.MsgspecError as error:
        raise UserError(f"a trace is damaged, at {answer[:80]!r}: {error}") from None


def of_query(function: str, inputs: bytes, answer: bytes) -> bytes:
    """With only what is steady in it."""
    found = parse(unnamed(answer))
    unsteady = _UNSTEADY.search(f"{function} {inputs.decode()}")
    out = {name: value for name, value in found.out.items() if not unsteady and name not in _UNSTEADY_OUTPUTS}
    return msgspec.json.encode({"status": found.status.replace("CUDA_ERROR_NOT_READY", SUCCESS), "out": out})[1:]


def output_difference(given: Answer, references: Sequence[Answer]) -> str:
    if all(each.status == AT_EXIT for each in references):
        return ""
    if given.status not in {each.status for each in references}:
        return f"it returns {given.status}, where the reference has {references[0].status}"
    for name, value in given.out.items():
        steady = {_plain(each.out.get(name)) for each in references}
        if name not in _FREE_OUTPUTS and len(steady) == 1 and steady != {_plain(value)}:
            return f"it gives {name} = {value}, where the reference has {references[0].out.get(name)}"
    return ""


def _plain(value: object) -> bytes:
    return unnamed(msgspec.json.encode(value))


def judge(given: Answer, references: Sequence[Answer], astray: Container[str] = (), placed: bool = False) -> Verdict:
    """Allocations that are `astray` held something else before the call than they did in the reference.

    A call is `placed` if it names the very bytes that it named there, and they agreed. Where it writes is then
    the driver's doing.
    """
    if differs := output_difference(given, references):
        return Verdict(differs=differs)
    if given.waited not in (0, _NOT_READY, *(each.waited for each in references)):
        return Verdict(differs=f"waiting for it gives {status_name(given.waited)}")
    if given.out.get("pPitch") not in [each.out.get("pPitch") for each in references]:
        return Verdict(doubt="the driver chooses another pitch, so the rows lie elsewhere")
    if _agrees(given.upload, [each.upload for each in references]) is False:
        return Verdict(0, doubt="the application uploads other data than in the reference")
    if given.data or any(each.data for each in references):
        agrees = _agrees(given.data, [each.data for each in references])
        return Verdict(float(agrees is not None), "the data that it downloads differs" * (agrees is False), True)
    memories = [each.memory for each in references if each.memory is not None]
    if given.memory is None or len(memories) < len(references):
        return Verdict(0)
    verdict = _judge_memory(given.memory, memories, astray)
    if placed and all(each.upload == given.upload for each in references):
        for name, (exact, _) in given.memory.items():
            if len(steady := {each.get(name, "-")[0] for each in memories}) == 1 and not steady & {exact, "-"}:
                verdict = Verdict(differs=f"{_in_words(name)} differs after it", in_memory=True)
    return verdict._replace(compared=0) if any(each.unchecked for each in (given, *references)) else verdict


def _agrees(given: Pair | None, references: Sequence[Pair | None]) -> bool | None:
    """By either digest. None if the reference does not hold one steady."""
    known = [pair for pair in references if pair]
    if not given or len(known) < len(references):
        return None
    steady = [at for at in (0, 1) if len({pair[at] for pair in known}) == 1]
    return any(given[at] == known[0][at] for at in steady) if steady else None


def _changes(memory: dict[str, Pair], which: int) -> list[str]:
    """One digest of each allocation that changed, whatever its name."""
    return sorted(pair[which] for pair in memory.values() if pair[1])


def _judge_memory(given: dict[str, Pair], references: list[dict[str, Pair]], astray: Container[str]) -> Verdict:
    if any(all(_changes(each, which) == _changes(given, which) for each in references) for which in (1, 0)):
        return Verdict()
    names = dict.fromkeys(name for each in (*references, given) for name, (_, loose) in each.items() if loose)
    if any(name not in given and all(name in each for each in references) for name in names) or any(
        all(name not in each for each in references) for name in names
    ):
        return Verdict(0)  # the application's allocator has chosen otherwise
    agreeing = {name: _agrees(given.get(name), [each.get(name) for each in references]) for name in names}
    for name in names:
        # What is written over an equal value shows no change, so with other leftovers, other blocks may change.
        counts = {each[name][1].partition(":")[0] for each in (given, *references) if name in each}
        agreeing[name] = None if agreeing[name] is False and name in astray and len(counts) > 1 else agreeing[name]
    if wrong := [name for name, agrees in agreeing.items() if agrees is False]:
        return Verdict(differs=f"{_in_words(wrong[0])} differs after it", in_memory=True)
    return Verdict(sum(map(bool, agreeing.values())) / len(names))


def strays(given: Answer, references: Sequence[Answer]) -> dict[str, bool]:
    """Each allocation that the call touched, and whether it is now unlike that of some reference."""
    return {
        name: any((each.memory or {}).get(name, "-")[0] != exact for each in references)
        for name, (exact, _) in (given.memory or {}).items()
    }


def _in_words(name: str) -> str:
    if name == "elsewhere":
        return "its destination"
    number, _, thread = name.removeprefix("buffer").removeprefix("host").partition("@")
    whose = {"": "", "own": " of its thread"}.get(thread, f" of thread {thread}")
    return f"{'host ' * name.startswith('host')}allocation {number}{whose}"
