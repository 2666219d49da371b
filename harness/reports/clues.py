"""What one result says about each driver function. It never reads which fault was injected, or where that fired."""

import functools
import re
from typing import NamedTuple

from gpuvet.result import Result

LOADER, LOOKUP = "cuModuleLoadData", "cuGetProcAddress"
NAME = re.compile(r"\bcu[A-Z][A-Za-z0-9]+(?:_v\d)?")
# A kernel's fault comes back from whichever call is next.
STICKY = re.compile(
    r"ILLEGAL_(ADDRESS|INSTRUCTION)|MISALIGNED|LAUNCH_(FAILED|TIMEOUT)|ASSERT|HARDWARE_STACK|INVALID_PC"
)
WAITS = re.compile(r"Synchronize|Query$|Wait|Record|HostFunc|Callback")
LAUNCHES = re.compile(r"Launch(?!Host)")
_DOWNLOADS = re.compile(r"Memcpy[DA]toH")
_WRITES = re.compile(r"Launch|Memcpy|Memset|StreamWrite|MemOp|Graph.*(Add|Set|Update)|LoadData")
_RELEASES = re.compile(r"Destroy|Free|Unload|Release|Unregister")
# Only a process's first case calls these. A failure ends its process, so they would seem to go with failing.
_START = frozenset(["cuInit", "cuDeviceGet", "cuDeviceGetCount", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent"])
_KERNELS = frozenset([LOADER, "cuModuleGetFunction"])
# What the cases of an area are about, where they do not say.
_AREAS = {
    "compiler": "LoadData|LinkAdd",
    "execution": "LoadData|Tex|Surf|TensorMap",
    "copies": "Memcpy|Memset",
    "launches": "Launch(?!Host)",
    "p2": "LaunchKernel",
    "apps": "LaunchKernel",
    "graphs": "Graph|Capture",
    "lifecycle": "Ctx(?!Sync)|Ipc",
    "memory": "Mem(?!cpy|set)|Pointer",
    "modules": "Module|Library|ProcAddress",
    "ordering": WAITS.pattern,
}
# The words of case ids and checks, as the names of functions have them.
_SPELLINGS = {
    "upload": "htod",
    "download": "dtoh",
    "fill": "memset",
    "copy": "memcpy",
    "copies": "memcpy",
    "context": "ctx",
    "function": "func",
    "synchronize": "sync",
    "synchronise": "sync",
    "pinned": "host",
    "allocation": "alloc",
    "texture": "tex",
    "surface": "surf",
    "pooled": "pool",
    "parameter": "launch",
    "param": "launch",
    "grid": "launch",
    "replay": "launch",
    "variable": "global",
    "leak": "free",
}
_VAGUE = frozenset(["cu", "get", "set", "mem", "device", "data", "with", "from", "to", "v"])


class Blame(NamedTuple):
    """The call that failed, never returned or gave the wrong status."""

    function: str
    status: str


def blamed(result: Result) -> Blame:
    if result.failed_function or result.functions:
        return Blame(result.failed_function, result.failed_status)
    # The first release's journals have it only in words.
    named = re.search(rf"({NAME.pattern})[<(](?:.* returned (CUDA_\w+))?", result.summary)
    return Blame(named[1], named[2] or "") if named and result.outcome != "wrong" else Blame("", "")


def check(result: Result) -> str:
    return result.key.case.partition("[")[0]


def factors(result: Result) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(.*?)(?=-\w+=|\]$)", result.key.case.partition("[")[2]))


def called(result: Result) -> set[str]:
    """Empty for a native program, and for a passing case of an old journal."""
    names = set(result.functions or (name for call in result.calls for name in NAME.findall(call)[:1]))
    names |= {blamed(result).function} - {""}
    if result.functions:
        names |= _START | (_KERNELS if any(map(LAUNCHES.search, names)) else set())
    return names


def own(result: Result) -> set[str]:
    """What the case calls for its own sake."""
    return called(result) - _START - _KERNELS


def exposure(result: Result) -> dict[str, float]:
    """For each function that the case calls, how hard it tries it, against 1 for scaffolding."""
    area, _, rest = result.key.case.partition("/")
    subjects = {*result.covers, *NAME.findall(rest)}
    return {name: _exposure(name, area, name in subjects, _words(rest)) for name in called(result)}


def _exposure(name: str, area: str, subject: bool, words: frozenset[str]) -> float:
    if subject:
        return 40
    return (5 if area in _AREAS and re.search(_AREAS[area], name) else 1) * (1 + 7 * _likeness(name, words))


def pointers(result: Result) -> dict[str, float]:
    """For each function of a failed case, the log of the odds that a fault of its own would look like this."""
    function, status = blamed(result)
    names = called(result)
    if result.outcome == "error" and (STICKY.search(status) or not function):
        odds = {name: 0.0 if _WRITES.search(name) and not _DOWNLOADS.search(name) else -2.0 for name in names}
        return odds | {name: 1.0 for name in names if LAUNCHES.search(name)}
    if function:
        return _after_a_call(result, function, names)
    said = [name for name in dict.fromkeys(NAME.findall(result.summary)) if name in names]
    words, details = _words(result.failed_check or result.summary.partition(":")[0]), " ".join(result.details)
    last = {name for call in result.calls for name in NAME.findall(call)[:1]} - _START - _KERNELS
    odds = {}
    for name in names:
        odds[name] = _could_spoil(name, bool(result.damage), details) + 1.5 * _likeness(name, words)
        odds[name] += 0.5 * (name in last)
        if name in said:
            odds[name] = max(odds[name], 0) + (3 if name == said[0] else 1.5)
    return odds


def _after_a_call(result: Result, function: str, names: set[str]) -> dict[str, float]:
    """The call itself is likeliest, and then whatever made the objects that it was given."""
    odds = {name: -3 + 3 * _likeness(name, _words(function)) for name in names}
    for call in result.calls:
        if re.search(r"-> ok: \w+=0$", call) and (name := NAME.match(call)) and re.search(r"=0\b", result.failed_call):
            odds |= {name[0]: 5.0} if name[0] in names else {}
    if f" via {LOOKUP}" in result.failed_call and LOOKUP in names:
        odds[LOOKUP] = 3
    return odds | {function: 5}


def _could_spoil(name: str, data: bool, details: str) -> float:
    """`data` says that an array was wrong, and not a single value."""
    if _DOWNLOADS.search(name):
        return 1 if "host's poison" in details else -1.5
    if _WRITES.search(name) or WAITS.search(name):
        return (0 if data else -1) + 0.5 * bool(LAUNCHES.search(name))
    return -3 if name in _START or (data and _RELEASES.search(name)) else -2 if data else -1


def _likeness(name: str, words: frozenset[str]) -> float:
    """The share of the name's words that are among these."""
    own = _words(name)
    return len(own & words) / len(own) if own else 0


@functools.lru_cache(4096)
def _words(text: str) -> frozenset[str]:
    found = (word.lower() for word in re.findall(r"[HDA]to[HDA]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text))
    spelled = (
        _SPELLINGS.get(word) or _SPELLINGS.get(stem := re.sub(r"(?<=ch)es$|s$", "", word), stem) for word in found
    )
    return frozenset(spelled) - _VAGUE
