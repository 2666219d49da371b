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
_RELEASES = re.compile(r"Destroy|Free|Unload|Release|Unregister|Unmap")
_MAKES = re.compile(r"Create|Alloc|Register|Map$|Load|Record|Add|Begin|Instantiate|Retain|Push|Set|Import|Open")
_EARLIER = {"NOT_READY": WAITS, "OUT_OF_MEMORY": _RELEASES}  # statuses that tell of other calls' work left undone
_SPOILED = re.compile(r"(bytes|words|elements|sums|are) (wrong|right|differ|changed)|wrong values|blocks ran")
_LEAK = re.compile(r"(?:leak past the layer to|finds past the layer, in) (.+?)(?:: cu|$)", re.MULTILINE)
# Only a process's first case calls these. Most failures end their process, so they would seem to go with failing.
_OPENING = frozenset(["cuInit", "cuDeviceGet", "cuDeviceGetCount"])
_START = frozenset([*_OPENING, "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent"])
_ABOUT_CONTEXTS = re.compile("lifecycle/|bringup/|context|thread")
_ASIDE = 1.0  # off the odds: a check that proves some functions seldom fails for another's fault alone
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
# gpuvet does not see a native program's calls. For each check of its own, these are what no earlier check has used.
_NATIVE = {
    "runtime/api copies": "cuMemcpyHtoD cuMemcpyDtoH",
    "runtime/api launches": "cuLaunchKernel",
    "runtime/api pitched_rows": "cuMemcpyDtoD cuMemcpy2D cuMemsetD8",
    "runtime/api streams": "cuStreamSynchronize cuStreamWaitEvent cuLaunchHostFunc cuMemcpyDtoHAsync cuMemcpyHtoDAsync",
    "runtime/api graph": "cuGraphLaunch cuStreamEndCapture",
    "runtime/api symbols": "cuLibraryGetGlobal",
    "runtime/api memory_after_reset": "cuDevicePrimaryCtxReset",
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


def culprit(result: Result) -> str:
    """That call's function, unless it only brought word of a kernel's fault."""
    function, status = blamed(result)
    return "" if result.outcome == "error" and STICKY.search(status) else function


def leaked_to(result: Result) -> str:
    """The libcuda, past the layer under test, that some of its calls went to."""
    found = _LEAK.search("\n".join([result.summary, *result.details]))
    return found[1] if found else ""


def spoiled(result: Result) -> bool:
    """Whether memory held the wrong bytes, as against a call giving a wrong answer."""
    return bool(result.damage or _SPOILED.search(result.summary))


def check(result: Result) -> str:
    return result.key.case.partition("[")[0]


def factors(result: Result) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(.*?)(?=-\w+=|\]$)", result.key.case.partition("[")[2]))


def _native(result: Result) -> list[str]:
    return _NATIVE.get(f"{result.key.case} {result.failed_check}", "").split() if result.outcome == "wrong" else []


def called(result: Result) -> set[str]:
    """Empty for a user's native program, and for a passing case of an old journal."""
    if own := _native(result):
        return set(own)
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
    (area, _, rest), names = result.key.case.partition("/"), called(result)
    subjects = {*result.covers, *_named(rest, names), *_said(result, names)[:1], culprit(result)}
    subjects |= {LOADER} if area in ("compiler", "execution") else set(_native(result))
    subjects |= {LOOKUP} if f" via {LOOKUP}" in result.summary else set()
    return {name: _exposure(name, area, name in subjects, _words(rest)) for name in names}


def _named(words: str, names: set[str]) -> list[str]:
    """Those of the functions that the words name, in order, by any of their versions."""
    found = (name if name in names else name.partition("_")[0] for name in NAME.findall(words))
    return [name for name in dict.fromkeys(found) if name in names]


def _said(result: Result, names: set[str]) -> list[str]:
    return _named(re.sub(r" via \w+", "", result.summary), names - {blamed(result).function})


def _exposure(name: str, area: str, subject: bool, words: frozenset[str]) -> float:
    if subject:
        return 40
    return (5 if area in _AREAS and re.search(_AREAS[area], name) else 1) * (1 + 7 * _likeness(name, words))


def pointers(result: Result) -> dict[str, float]:
    """For each function of a failed case, the log of the odds that a fault of its own would look like this."""
    names = called(result)
    named = {*result.covers, *_named(f"{result.key.case} {result.summary}", names)}
    # Every case calls these, so they would gather all the failures that have nothing else in common.
    idle = (_OPENING if _ABOUT_CONTEXTS.search(result.key.case) else _START) - named
    odds = _pointers(result, names) | dict.fromkeys(idle, -12)
    return {name: value - _ASIDE * bool(result.covers and name not in named) for name, value in odds.items()}


def _pointers(result: Result, names: set[str]) -> dict[str, float]:
    if culprit(result):
        return _after_a_call(result, names)
    if own := _native(result):
        return {name: -2.0 * at for at, name in enumerate(own)}
    said = _said(result, names)
    if said and result.key.case.startswith("quota/"):  # it counts what that one call gave, so no other is to blame
        return dict.fromkeys(names, -30.0) | {said[0]: 0}
    # A check that tries many things says which failed, as in `wait=event_query`.
    words = _words(" ".join([result.failed_check, *re.findall(r"\w=(\S+)", result.summary.partition(":")[0])]))
    details, data = " ".join(result.details), spoiled(result) or result.outcome != "wrong"
    last = {name for call in result.calls for name in NAME.findall(call)[:1]} - _START - _KERNELS
    odds = {}
    for name in names:
        odds[name] = _could_spoil(name, data, details) + 1.5 * _likeness(name, words) + 0.5 * (name in last)
        if name in said:
            odds[name] = max(odds[name], 0) + (0.5 if name == said[0] else 0)
        elif said and name in result.covers:
            odds[name] -= 1.5
        elif said and "operation=" in result.summary:  # it calls every copy, and says which went wrong
            odds[name] -= 4 * (1 - _likeness(name, words))
    if "blocks ran" in result.summary:
        odds |= {name: 3 for name in names if LAUNCHES.search(name)}
    return odds


def _after_a_call(result: Result, names: set[str]) -> dict[str, float]:
    """The call itself is likeliest, and then whatever should have prepared for it."""
    function, status = blamed(result)
    earlier = _EARLIER.get(status.removeprefix("CUDA_ERROR_"))
    odds = {}
    for name in names:
        akin = bool(_words(name) & _words(function))
        prepares = earlier.search(name) if earlier else akin and _MAKES.search(name)
        odds[name] = 2.5 if prepares else -1.0 if akin else -3.0
    for call in result.calls if re.search(r"=0\b", result.failed_call) else ():
        if (null := re.match(rf"({NAME.pattern})\(.* -> ok: \w+=0$", call)) and null[1] in names:
            odds[null[1]] = 4.5
    if f" via {LOOKUP}" in result.failed_call and LOOKUP in names:
        odds[LOOKUP] = 3
    return odds | {function: 4}


def _could_spoil(name: str, data: bool, details: str) -> float:
    """`data` says that an array was wrong, and not a single value."""
    if _DOWNLOADS.search(name):
        return 1 if "host's poison" in details else -1.5
    if _WRITES.search(name) or WAITS.search(name):
        return (0 if data else -1) + 0.5 * bool(LAUNCHES.search(name))
    return -3 if name in _START else -1 if not data else -1.5 if _MAKES.search(name) else -3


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
