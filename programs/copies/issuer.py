"""Turns a planned copy or fill into a driver call, in any of the four forms that each call has."""

from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Gpu
from gpuvet.oracles.copies import plans
from gpuvet.oracles.copies.plans import Box, Copies, Copy, Fill, Fills
from gpuvet.programs.support.boxes import Side, copy_2d, copy_3d
from gpuvet.programs.support.kinds import Block
from gpuvet.programs.support.lanes import by_pointer


class Issuer:
    """The form is "sync" or "async", or "ptds" or "ptsz": the same two as built for per-thread default streams."""

    def __init__(self, gpu: Gpu, form: str, unified: bool = False) -> None:
        self.gpu, self.form = gpu, form
        self._unified = unified
        self._per_thread = form in ("ptds", "ptsz")
        self._ending = "Async" if form in ("async", "ptsz") else ""
        self._door = by_pointer(gpu, per_thread=True) if self._per_thread else gpu.door
        self.stream = gpu.stream() if form == "async" else driver.CU_STREAM_PER_THREAD if self._per_thread else 0

    def name(self, call: str) -> str:
        return call + self._ending + (f"_{self.form}" if self._per_thread else "")

    def wait(self) -> None:
        self.gpu.cu.cuStreamSynchronize(self.stream)

    def call(self, call: str, *args: Any) -> None:
        stream = 0 if self._per_thread else self.stream
        self._door.entry(call + self._ending).checked(*((*args, stream) if self._ending else args))

    def accuse(self, fault: str, work: "Callable[[Issuer], None]") -> str:
        """Ties a fault, unless it is "none", to the call that `work` made, so that a report shows that call."""
        if fault == "none":
            return fault
        work(accuser := _Accuser(self, fault))
        return accuser.fault

    def copy(self, call: str, target: Block, source: Block, copy: Copy) -> None:
        to, start, width = target.ptr + copy.target.start, source.ptr + copy.source.start, copy.target.width
        if call.startswith(("cuMemcpy2D", "cuMemcpy3D")):
            self.call(call, self.describe(call, target, source, copy))
        elif call == "cuMemcpyPeer":
            self.call(call, to, self.gpu.context, start, self.gpu.context, width)
        else:
            self.call(call, to, start, width)

    def fill(self, target: Block, fill: Fill) -> None:
        box, count = fill.target, fill.target.width // fill.itemsize
        args = (box.pitch, fill.value, count, box.height) if box.pitch else (fill.value, count)
        self.call(fill_call(fill), target.ptr + box.first, *args)

    def describe(self, call: str, target: Block, source: Block, copy: Copy) -> Any:
        box, context = copy.target, self.gpu.context if call.endswith("Peer") else None
        sides = self._side(target, box, context), self._side(source, copy.source, context)
        if "2D" in call:
            return copy_2d(*sides, box.width, box.height)
        return copy_3d(*sides, box.width, box.height, box.depth)

    def _side(self, block: Block, box: Box, context: Any) -> Side:
        if block.kind == "array":
            return Side("array", block.ptr, 0, 0, box.x, box.y, box.z, context)
        memory = "unified" if self._unified else "host" if block.on_host else "device"
        return Side(memory, block.ptr + box.start, box.pitch, box.rows, box.x, box.y, box.z, context)


class _Accuser(Issuer):
    """Describes a call and does not make it."""

    def __init__(self, issuer: Issuer, fault: str) -> None:
        vars(self).update(vars(issuer))
        self.fault = fault

    def call(self, call: str, *args: Any) -> None:
        stream = [0 if self._per_thread else self.stream] if self._ending else []
        self.fault = self._door.entry(call + self._ending).accuse(self.fault, *args, *stream)


def fill_call(fill: Fill) -> str:
    return f"cuMemsetD{'2D' if fill.target.pitch else ''}{8 * fill.itemsize}"


def twins(call: str) -> list[str]:
    return [call, f"{call}Async"]


def issuers(gpu: Gpu, forms: str, unified: bool = False) -> Iterator[Issuer]:
    return (Issuer(gpu, form, unified) for form in plans.FORMS[forms])


def check_copies(
    gpu: Gpu, plan: Copies, call: str, source: str, target: str, forms: str, unified: bool = False
) -> Iterator[Any]:
    """What plans.outcome() expects, between new blocks of these kinds."""
    origin, landing = Block(gpu, source, plan.source.size), Block(gpu, target, plan.target.size)

    def again(issuer: Issuer) -> None:
        issuer.copy(call, landing, origin, plan.steps[plans.nearest(plan.steps, plan.target, got)])

    origin.write(plan.source)
    for issuer in issuers(gpu, forms, unified):
        landing.poison()
        for copy in plan.steps:
            issuer.copy(call, landing, origin, copy)
        issuer.wait()
        yield issuer.accuse(plans.blame(issuer.name(call), plan.steps, plan.target, got := landing.read()), again)
    yield got
    yield plans.difference(plan.source, origin.read())


def check_fills(gpu: Gpu, plan: Fills, target: str, forms: str) -> Iterator[Any]:
    """What plans.outcome() expects, in a new block of this kind."""
    landing = Block(gpu, target, plan.target.size)

    def again(issuer: Issuer) -> None:
        issuer.fill(landing, plan.steps[plans.nearest(plan.steps, plan.target, got)])

    for issuer in issuers(gpu, forms):
        landing.poison()
        for fill in plan.steps:
            issuer.fill(landing, fill)
        issuer.wait()
        fault = plans.blame(issuer.name(fill_call(plan.steps[0])), plan.steps, plan.target, got := landing.read())
        yield issuer.accuse(fault, again)
    yield got
