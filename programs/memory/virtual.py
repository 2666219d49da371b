"""Virtual memory: reserving, mapping in pieces, aliasing, remapping and protection."""

import os
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.memory import virtual as oracle
from gpuvet.oracles.memory.virtual import PIECES
from gpuvet.oracles.pattern import WINDOW
from gpuvet.programs.support import kinds, pattern
from gpuvet.programs.support.kinds import FD, Block, peek, set_access

VIRTUAL = ["virtual_memory"]


class Space:
    """A reservation of some pages of the least granularity. All that it still has is given up with the case."""

    def __init__(self, gpu: Gpu, data: Data, pages: int) -> None:
        self.gpu, self.data, self.page = gpu, data, kinds.granularity(gpu)
        self.start = gpu.cu.cuMemAddressReserve(pages * self.page, 0, 0, 0)
        self.handles: list[Any] = []
        self._mapped: set[int] = set()
        gpu.defer(self._close, pages)

    def at(self, place: int) -> int:
        return self.start + place * self.page

    def create(self, properties: Any = None) -> Any:
        self.handles.append(self.gpu.cu.cuMemCreate(self.page, properties or kinds.physical_properties(self.gpu), 0))
        return self.handles[-1]

    def release(self) -> None:
        while self.handles:
            self.gpu.cu.cuMemRelease(self.handles.pop())

    def map(self, place: int, handle: Any, accessible: bool = True) -> None:
        self.gpu.cu.cuMemMap(self.at(place), self.page, 0, handle, 0)
        self._mapped.add(place)
        if accessible:
            set_access(self.gpu, self.at(place), self.page)

    def unmap(self, place: int) -> None:
        self.gpu.sync()
        self.gpu.cu.cuMemUnmap(self.at(place), self.page)
        self._mapped.remove(place)

    def fill(self, place: int, label: str, pages: int = 1) -> None:
        pattern.fill(self.gpu, self.at(place), pages * self.page, self.data.key(label))
        self.gpu.sync()

    def holds(self, place: int, label: str, pages: int = 1) -> Iterator[Any]:
        yield pattern.verify(self.gpu, self.at(place), pages * self.page, self.data.key(label))
        yield peek(self.gpu, self.at(place), WINDOW)

    def _close(self, pages: int) -> None:
        for place in list(self._mapped):
            self.unmap(place)
        self.release()
        self.gpu.cu.cuMemAddressFree(self.start, pages * self.page)


@program(oracle=oracle.pieces, needs=VIRTUAL, covers=["cuMemCreate", "cuMemMap", "cuMemUnmap"])
def pieces(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Separate allocations mapped side by side act as one buffer, and take their contents along when reordered."""
    space, key = Space(gpu, data, PIECES), data.key("whole")
    nbytes = PIECES * space.page
    for place in range(PIECES):
        space.map(place, space.create(), accessible=False)
    set_access(gpu, space.start, nbytes)
    space.fill(0, "whole", PIECES)
    yield from space.holds(0, "whole", PIECES)
    plain = Block(gpu, "device", nbytes)
    gpu.cu.cuMemcpyDtoD(plain.ptr, space.start, nbytes)
    gpu.cu.cuMemsetD8(space.start, 0, nbytes)
    gpu.cu.cuMemcpyDtoD(space.start, plain.ptr, nbytes)
    yield pattern.verify(gpu, space.start, nbytes, key)
    for place in range(PIECES):
        space.unmap(place)
    for piece, handle in enumerate(space.handles):
        space.map((piece + 1) % PIECES, handle)
    for piece in range(PIECES):
        yield pattern.verify(gpu, space.at((piece + 1) % PIECES), space.page, (key + piece * space.page // 8) % 2**64)


@program(oracle=oracle.alias, cases={"via": ["handle"]}, needs=VIRTUAL)
@program(
    oracle=oracle.alias,
    cases={"via": ["fd"]},
    needs=[*VIRTUAL, "shareable_fd"],
    covers=["cuMemExportToShareableHandle", "cuMemImportFromShareableHandle"],
)
def alias(gpu: Gpu, data: Data, via: str) -> Iterator[Any]:
    """Two mappings of one allocation see each other's writes, and one outlives the other."""
    space, properties = Space(gpu, data, 2), kinds.physical_properties(gpu)
    if via == "fd":
        properties.requestedHandleTypes = FD
    space.map(0, space.create(properties))
    if via == "fd":
        fd = int(gpu.cu.cuMemExportToShareableHandle(space.handles[0], FD, 0))
        space.handles.append(gpu.cu.cuMemImportFromShareableHandle(fd, FD))
        os.close(fd)
    space.map(1, space.handles[-1])
    space.fill(0, "first")
    yield from space.holds(1, "first")
    space.fill(1, "second")
    yield from space.holds(0, "second")
    space.unmap(0)
    yield from space.holds(1, "second")


@program(oracle=oracle.remap, cases={"rounds": [40]}, needs=VIRTUAL)
@program(oracle=oracle.remap, cases={"rounds": [4200]}, needs=VIRTUAL, level="full")
def remap(gpu: Gpu, data: Data, rounds: int) -> Iterator[Any]:
    """One address is mapped to one allocation after another, and always shows the current one."""
    space, verdict = Space(gpu, data, 1), "none"
    for piece in range(PIECES):
        space.map(0, space.create())
        space.fill(0, f"piece {piece}")
        space.unmap(0)
    for turn in range(rounds):
        if turn:
            space.unmap(0)
        space.map(0, space.handles[turn % PIECES])
        if (seen := pattern.verify(gpu, space.start, space.page, data.key(f"piece {turn % PIECES}"))) != "intact":
            verdict = f"after cuMemMap number {PIECES + turn + 1}: {seen}"
            break
    yield verdict
    yield from space.holds(0, f"piece {(rounds - 1) % PIECES}")


@program(oracle=oracle.released, needs=VIRTUAL)
def released(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A mapping keeps its memory after the handle is released, whatever is allocated next."""
    space = Space(gpu, data, 2)
    for place, label in enumerate(("kept", "other")):
        space.map(place, space.create())
        space.fill(place, label)
        space.release()
    yield from space.holds(0, "kept")
    yield from space.holds(1, "other")


@program(
    oracle=oracle.queries,
    needs=VIRTUAL,
    covers=[
        "cuMemAddressReserve",
        "cuMemGetAllocationGranularity",
        "cuMemGetAllocationPropertiesFromHandle",
        "cuMemRetainAllocationHandle",
    ],
)
def queries(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Reservations are aligned as asked and lie apart, and an address leads back to its handle and properties."""
    space, size = Space(gpu, data, 2), (1 << 32) + (1 << 30)
    taken = [(space.start, space.at(2))]
    for alignment in oracle.ALIGNMENTS:
        start = gpu.cu.cuMemAddressReserve(size, alignment, 0, 0)
        gpu.defer(gpu.cu.cuMemAddressFree, start, size)
        overlaps = any(start < high and low < start + size for low, high in taken)
        yield (
            f"{start:#x} is null, unaligned or in use" if not start or start % (alignment or 1) or overlaps else "none"
        )
        taken.append((start, start + size))
    wanted, flags = kinds.physical_properties(gpu), driver.CUmemAllocationGranularity_flags
    best = gpu.cu.cuMemGetAllocationGranularity(wanted, flags.CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)
    yield "a_multiple_of_the_minimum" if best and best % space.page == 0 else best
    for place in range(2):
        space.map(place, space.create())
    got = gpu.cu.cuMemGetAllocationPropertiesFromHandle(space.handles[1])
    same = (got.type, got.location.type, got.location.id) == (wanted.type, wanted.location.type, wanted.location.id)
    yield "as_created" if same else "different"
    for place in range(2):
        space.handles.append(gpu.cu.cuMemRetainAllocationHandle(space.at(place + 1) - 1))
        yield "the_one_mapped" if int(space.handles[-1]) == int(space.handles[place]) else "another"


@program(oracle=oracle.access, needs=VIRTUAL, covers=["cuMemGetAccess", "cuMemSetAccess"])
def access(gpu: Gpu, data: Data) -> Iterator[Any]:
    """A mapping starts with no access; each change reads back, spares its neighbour, and keeps the contents."""
    space, location = Space(gpu, data, 2), kinds.locate(gpu, driver.CUmemLocation())
    space.map(0, space.create(), accessible=False)
    space.map(1, space.create())
    for turn, protection in enumerate(oracle.PROTECTIONS):
        if turn:
            set_access(gpu, space.start, space.page, protection)
        if turn == 1:
            space.fill(0, "kept")
        for place in range(2):
            yield kinds.access_name(gpu.cu.cuMemGetAccess(location, space.at(place)))
    yield from space.holds(0, "kept")


@program(oracle=oracle.refusals, needs=VIRTUAL)
def refusals(gpu: Gpu, data: Data) -> Iterator[Any]:
    """Calls that break the rules of mapping are refused, and leave the mapping that is there alone."""
    space = Space(gpu, data, 3)
    space.map(0, space.create())
    space.fill(0, "kept")
    page, other = space.page, space.create()
    for name, *args in (
        ("cuMemCreate", page + 512, kinds.physical_properties(gpu), 0),
        ("cuMemMap", space.at(0), page, 0, other, 0),
        ("cuMemMap", space.at(1) + 512, page, 0, other, 0),
        ("cuMemMap", space.at(1), 2 * page, 0, other, 0),
        ("cuMemRetainAllocationHandle", space.at(2)),
    ):
        yield "accepted" if getattr(gpu.code, name)(*args) == "CUDA_SUCCESS" else "refused"
    yield from space.holds(0, "kept")


@program(oracle=oracle.forbidden, cases={"how": ["read_only"]}, needs=VIRTUAL, faults=True)
@program(oracle=oracle.forbidden, cases={"how": ["no_access", "unmapped"]}, needs=VIRTUAL, faults=True, level="full")
def forbidden(gpu: Gpu, data: Data, how: str) -> Iterator[Any]:
    """A kernel can read a read-only mapping, and faults when it writes to one, or to one that is closed or gone."""
    space = Space(gpu, data, 1)
    space.map(0, space.create())
    space.fill(0, "kept")
    if how == "read_only":
        set_access(gpu, space.start, space.page, "READ")
    yield from space.holds(0, "kept")
    if how == "no_access":
        set_access(gpu, space.start, space.page, "NONE")
    if how == "unmapped":
        space.unmap(0)
    status = gpu.kernels.pattern_fill.attempt(1, 1, space.start, 1, 0)
    yield gpu.code.cuCtxSynchronize() if status == "CUDA_SUCCESS" else status
