"""Fitting a sequence to a driver that lacks some functions: each is replaced by a plainer one, or left out."""

from collections.abc import Collection, Iterator, Sequence

from gpuvet.oracles.fuzz.order import Invalid, Race
from gpuvet.oracles.fuzz.rules import Rules
from gpuvet.oracles.fuzz.steps import CALLS, Step

_STREAMS = "cuStreamCreate cuStreamDestroy"
_EVENTS = "cuEventCreate cuEventDestroy cuEventRecord"
_KERNELS = "cuModuleLoadData cuModuleGetFunction cuLaunchKernel"
_GRAPHS = "cuStreamBeginCapture cuStreamEndCapture cuGraphInstantiate cuGraphLaunch cuGraphDestroy cuGraphExecDestroy"
# Steps that are of no use without other functions.
_NEEDS = {
    **dict.fromkeys(["paint", "spell", "stir", "mix"], _KERNELS),
    "stage": f"{_KERNELS} cuFuncSetAttribute",
    "stall": f"{_KERNELS} {_STREAMS} {_EVENTS} cuEventSynchronize",  # it times those
    "cuStreamCreate": _STREAMS,
    "cuEventCreate": _EVENTS,
    "cuStreamBeginCapture": f"{_GRAPHS} {_STREAMS} {_EVENTS} {_KERNELS} cuStreamWaitEvent",
    **dict.fromkeys(["cuMemAllocHost", "cuMemHostAlloc"], "cuMemFreeHost"),
    "cuMemHostRegister": "cuMemHostUnregister",
}
# Nothing can be checked without these, so a sequence keeps them, and fails.
_ESSENTIAL = ("cuMemAlloc", "cuMemFree", "cuMemcpyHtoD", "cuMemcpyDtoH", "cuCtxSynchronize")


def unusable(missing: Collection[str]) -> set[str]:
    """The steps that a driver without these functions cannot take."""
    lacking = {name for name in CALLS if not {name, *_NEEDS.get(name, "").split()}.isdisjoint(missing)}
    return lacking.difference(_ESSENTIAL)


def fitted(steps: Sequence[Step], without: Collection[str]) -> list[Step]:
    rules, kept = Rules(), list[Step]()

    def add(step: Step) -> None:
        rules.apply(step)
        kept.append(step)

    for wanted in steps:
        for step in _stand_ins(wanted, without, rules):
            try:
                try:
                    add(step)
                except Race:  # its wait was left out
                    add(Step("cuCtxSynchronize"))
                    add(step)
            except Invalid:  # so was something that it uses
                pass
    return kept


def _stand_ins(step: Step, without: Collection[str], rules: Rules) -> Iterator[Step]:
    call = CALLS[step.call]
    if "cuStreamCreate" in without and call.kind != "destroy":
        step = step._replace(stream=0)
    freed = rules.buffers.get(step.dst) if call.kind == "free" else None
    if freed and (step.call in without or freed.kind not in call.dst):
        yield from rules.release(step.dst)
    elif step.call not in without:
        yield step
    elif call.kind == "allocate":
        yield Step("malloc" if call.memory == "pinned" else "cuMemAlloc", step.dst, size=step.size * step.rows)
    elif step.call == "paint":  # new memory gets its first bytes from this
        staging = next(iter(rules.buffers))
        yield Step("write", staging, size=step.size, value=step.value)
        yield Step("cuMemcpyHtoD", step.dst, step.dst_at, staging, size=step.size)
    elif (plain := step.call.removesuffix("Async")) not in without:
        yield step._replace(call=plain, stream=0)
