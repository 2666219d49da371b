"""The promises that hold for whole classes of functions, checked for each that the API table has in the class."""

import itertools
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from cuda.bindings import driver

from gpuvet import CallFailed, Data, Gpu, Skip, Wrong, program
from gpuvet.oracles.contract import routes as oracle
from gpuvet.oracles.contract.routes import kept
from gpuvet.programs.contract import route_rules as rules
from gpuvet.programs.support import trials
from gpuvet.programs.support.peer import Peer, Script
from gpuvet.programs.support.structs import bytes_of
from gpuvet.programs.support.trials import Trial
from gpuvet.programs.support.work import enter_primary, put
from gpuvet.programs.support.world import World

Faults = Iterator[str]
Run = TypeVar("Run", bound=Callable[..., Iterator[Any]])
_NEEDS = ["libcuda", "graphs", "mapped_host", "unified_addressing"]


def _families(names: Collection[str]) -> dict[str, list[str]]:
    return {"of": sorted({rules.FAMILIES.get(name) for name in names})}


def _by_family(names: Collection[str], later: Collection[str]) -> Callable[[Run], Run]:
    """A case for each family of these functions. `later` has the families and the single functions of the full level.

    A crash ends a family's case, so where a faulty driver tends to crash, each function also has a case there.
    """
    standard = program(
        oracle=kept, cases={"of": [of for of in _families(names)["of"] if of not in later]}, needs=_NEEDS
    )
    return lambda run: standard(program(oracle=kept, cases={"of": later}, needs=_NEEDS, level="full")(run))


def _each(world: World, names: Collection[str], of: str, check: Callable[[World, str], Faults]) -> str:
    """Checks the function `of`, or those of that family. One that fails does not stop the others."""
    faults: list[str] = []
    chosen, skipped = [name for name in names if of in (name, rules.FAMILIES.get(name))], []
    for name in chosen:
        try:
            world.require(name)
            world.forget_graph()
            faults += check(world, name)
        except Skip as why:
            skipped.append(why)
        except (Wrong, CallFailed) as error:
            faults.append(str(error))
    if len(skipped) == len(chosen) and not faults:
        raise skipped[0]
    return "; ".join(dict.fromkeys(faults)) or "none"


def _agrees(reference: Trial, door: Any, **options: Any) -> Faults:
    try:
        yield from Trial(reference.world, reference.function, door, **options).faults(reference)
    except (Wrong, CallFailed) as error:
        yield str(error)


def _on_new_thread(call: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def _by_every_route(w: World, name: str, **given: Any) -> Faults:
    reference = Trial(w, name, w.door, **given)
    yield from reference.faults(reference)
    for _, first, last in trials.offered(w, name):
        finder = "cuGetProcAddress" if last < 12000 else "cuGetProcAddress_v2"
        older = [("cuGetProcAddress_v2", first), (finder, last)] if last < w.version else []
        for route in dict.fromkeys([("dlsym", last), *older]):
            yield from _agrees(reference, w.gpu.via(*route), **given)


def _outputs(w: World, name: str) -> Faults:
    yield from _by_every_route(w, name)
    for question in trials.questions(name):
        try:
            reference = Trial(w, name, w.door, **question)
        except CallFailed:
            continue  # it is not one for this object, or for this driver
        yield from _agrees(reference, w.gpu.via("dlsym", w.version), **question)
        yield from reference.faults(reference)


@_by_family(rules.SINGLE, later=["copies"])
def outputs(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """Every output is written, in full and no further, and outputs and effects are the same by every route."""
    yield _each(World(gpu, data), rules.SINGLE, of, _outputs)


@_by_family(rules.QUICK, later=rules.QUICK)
@program(oracle=kept, cases={"of": rules.OWN_CONTEXT}, needs=[*_NEEDS, "second_context"], level="full")
def versions(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """Each version of a function has its own signature, for its first caller and its last, and does as the newest."""
    yield _each(World(gpu, data), [of] if of in rules.OWN_CONTEXT else rules.QUICK, of, _by_every_route)


@program(oracle=oracle.created, needs=["libcuda", "second_context"])
def context_as_cuda_12_creates_it(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Nearly every program before CUDA 13 has this signature. The others cost a context each, at the full level."""
    context = gpu.via("cuGetProcAddress_v2", 3020).cu.cuCtxCreate(oracle.BLOCKING_SYNC, gpu.device)
    yield gpu.cu.cuCtxGetFlags() & 7
    gpu.cu.cuCtxDestroy(context)


def _exporter(gpu: Gpu, data: Data) -> Script:
    yield None
    enter_primary(gpu)
    address = put(gpu, data.bits("x", 1024))
    gpu.sync()
    yield bytes_of(gpu.cu.cuIpcGetMemHandle(address))


@program(
    oracle=kept,
    cases={"of": rules.OWN_PROCESS},
    needs=lambda case: ["libcuda", *(["ipc", "second_context"] if "Ipc" in case["of"] else [])],
    level="full",
    fresh=True,
    context=False,
)
def versions_in_a_new_process(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """The same, for those that end the primary context or need another process's memory."""
    given = {}
    if of == "cuIpcOpenMemHandle":
        exporter = Peer(gpu, "exporter", _exporter(gpu, data))
        exporter.hear()
        given["handle"] = exporter.ask()
        enter_primary(gpu)
    yield _each(World(gpu, data), [of], of, partial(_by_every_route, **given))


def _per_thread(by: str, w: World, name: str) -> Faults:
    other = w.made("cuStreamCreate")

    def beside_a_capture(call: Callable[[], Any]) -> Any:
        """While a blocking stream captures, any use of the legacy stream is refused."""
        w.cu.cuStreamBeginCapture(other, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            return call()
        finally:
            status, (graph,) = w.door.attempt("cuStreamEndCapture", other)
            if status == "CUDA_SUCCESS":
                w.cu.cuGraphDestroy(graph)

    reference = Trial(w, name, w.door)
    batch = name.startswith("cuMemcpy") and "Batch" in name  # cuda.h forbids them the null stream
    for abi, _, _ in trials.offered(w, name):
        if abi.per_thread:
            door = w.gpu.via(by, abi.per_thread[1], per_thread=True)
            yield from _agrees(reference, door, around=beside_a_capture, stream=w.stream if batch else 0)
    if "what changed" in reference.seen and "Instantiate" not in name and not batch:
        door = w.gpu.via(by, w.version)
        yield from trials.refused(["STREAM_CAPTURE_IMPLICIT"], w, name, door, around=beside_a_capture, stream=0)


@program(oracle=kept, cases={"by": ["cuGetProcAddress_v2"], **_families(rules.PER_THREAD)}, needs=_NEEDS)
@program(oracle=kept, cases={"by": ["dlsym"], **_families(rules.PER_THREAD)}, needs=_NEEDS, level="full")
def per_thread(gpu: Gpu, data: Data, by: str, of: str) -> Iterator[Any]:
    """To each _ptds and _ptsz variant stream 0 is the thread's own, and to its plain twin it is the legacy stream."""

    def check() -> str:
        world = World(gpu, data)
        world.cu.cuCtxSetCurrent(gpu.context)
        world.stream = driver.CUstream(driver.CU_STREAM_PER_THREAD)
        return _each(world, rules.PER_THREAD, of, partial(_per_thread, by))

    yield _on_new_thread(check)  # whose stream, and what is set on it, ends with it


def _nulls(optional: dict[str, str], w: World, name: str) -> Faults:
    reference = Trial(w, name, w.door)
    choices = [part.split() for part in optional[name].split("|")]
    chosen = [some for all_ in choices for n in range(len(all_)) for some in itertools.combinations(all_, n + 1)]
    for abi, _, last in trials.offered(w, name):
        nulls = {tuple(p.name for p in abi.outputs if p.name in "+".join(some).split("+")) for some in chosen}
        for null in sorted(nulls - {()}) if last >= 4000 else ():  # the first cuCtxPopCurrent would cost a context
            for by in ["cuGetProcAddress_v2", "dlsym"] if len(null) == 1 else ["cuGetProcAddress_v2"]:
                yield from _agrees(reference, w.gpu.via(by, last, null=null))


@_by_family(rules.OPTIONAL, later=rules.OPTIONAL)
def optional(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """Outputs that cuda.h calls optional may be null, alone and together, and the others are still right."""
    yield _each(World(gpu, data), rules.OPTIONAL, of, partial(_nulls, rules.OPTIONAL))


@_by_family(rules.TOLERATED, later=["copies", "graphs", *rules.TOLERATED])
def optional_as_on_nvidia(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """The same for outputs that NVIDIA's driver lets applications leave out, though cuda.h does not promise it."""
    yield _each(World(gpu, data), rules.TOLERATED, of, partial(_nulls, rules.TOLERATED))


def _null_refused(w: World, name: str) -> Faults:
    door = w.gpu.via("dlsym", w.version, null=[w.door.route.abi(name).outputs[0].name])
    yield from trials.refused(["INVALID_VALUE", "INVALID_HANDLE"], w, name, door)


@program(oracle=kept, cases=_families(rules.REQUIRED), needs=_NEEDS)
def null_refused_as_on_nvidia(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """A null output that is not optional gets a status, not a crash. cuda.h promises that of only a few functions."""
    yield _each(World(gpu, data), rules.REQUIRED, of, _null_refused)


def _no_context(w: World, name: str) -> Faults:
    def with_none(call: Callable[[], Any]) -> Any:
        reply, current = _on_new_thread(lambda: (call(), w.cu.cuCtxGetCurrent()))
        if int(current):
            raise Wrong(f"{reply[0].call} left a context current on a thread that had none")
        return reply

    if name in rules.NEED_A_CONTEXT:
        yield from trials.refused(["INVALID_CONTEXT"], w, name, w.door, around=with_none)
    else:
        yield from _agrees(Trial(w, name, w.door), w.door, around=with_none)


@program(oracle=kept, cases=_families(rules.NEED_A_CONTEXT + rules.NEED_NONE), needs=_NEEDS)
def no_context(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """On a new thread, calls that need a context are refused, and the others work and leave none current."""
    yield _each(World(gpu, data), rules.NEED_A_CONTEXT + rules.NEED_NONE, of, _no_context)


@_by_family(rules.NEED_NONE_ON_NVIDIA, later=["code", "copies", "graphs"])
def no_context_as_on_nvidia(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """NVIDIA's driver also finds the context from a handle, or does without. cuda.h does not promise that."""
    world = World(gpu, data)
    if world.version < 13000:
        raise Skip("which calls need no context is known only of drivers for CUDA 13")
    yield _each(world, rules.NEED_NONE_ON_NVIDIA, of, _no_context)


def _another_thread(w: World, name: str) -> Faults:
    def elsewhere(call: Callable[[], Any]) -> Any:
        return _on_new_thread(lambda: (w.cu.cuCtxSetCurrent(w.gpu.context), call())[1])

    yield from _agrees(Trial(w, name, w.door), w.door, around=elsewhere)


@program(oracle=kept, cases=_families(rules.ANY_THREAD), needs=_NEEDS, level="full")
def another_thread(gpu: Gpu, data: Data, of: str) -> Iterator[Any]:
    """A new thread that makes the context current can use every handle that another thread made."""
    yield _each(World(gpu, data), rules.ANY_THREAD, of, _another_thread)
