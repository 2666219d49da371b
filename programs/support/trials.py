"""One call of a driver function in a World, by any route, and all that can be seen of it: outputs and effects."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from cuda.bindings import driver

from gpuvet import CallFailed, Wrong
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.routes import Sized
from gpuvet.oracles.mismatch import HOST_POISON
from gpuvet.programs.support.arguments import NEEDS, RELEASES, Rows
from gpuvet.programs.support.scenes import SCENES
from gpuvet.programs.support.world import Outputs, World

FAMILIES = table.FAMILIES
FIRST_VERSION = 3020  # older signatures have 32-bit addresses
_RELEASE_BEFORE = {4000: 3020, 11000: 10020, 12000: 11080, 12080: 12060, 13000: 12090}
_POISON = bytes([HOST_POISON])
Around = Callable[[Callable[[], Any]], Any]  # makes the call that it is given, in some setting

LEFT_OUT = Rows(
    {
        "cuGraphics* cu*External* cuDeviceGetLuid cuDeviceGetNvSci*": "needs graphics",
        "cu*P2P* cuCtx*PeerAccess cuMulticast*": "needs a second GPU",
        "cuCheckpoint* cuCoredumpSet*": "could harm a shared machine",
        "cuMemBatchDecompressAsync cuArrayGetPlane cuTensorMapEncodeIm2colWide": "needs hardware that few GPUs have",
        "cuCtxGetExecAffinity": "needs MPS",
        "cuIpcOpenEventHandle cuMemPoolImportPointer": "needs a second process",
        "cuGetExportTable cuLibraryGetUnifiedFunction cuModuleLoadFatBinary": "needs an input that the World lacks",
        "cuLogsCurrent cuLogsDump*": "answers with the whole process's history",
    }
)
# Outputs that differ from one sound call to the next, besides what RELEASES releases.
_VARYING = Rows(
    {
        "cuMemGetInfo.free cuGraphAdd*.phGraphNode cuCtxCreate.pctx cuIpc*.* cuLinkComplete.cubinOut": True,
        "cuDevResourceGenerateDesc.* cuGraphConditionalHandleCreate.* cuMemPoolExportPointer.*": True,
    }
)
# The bytes of an output behind a void pointer, by function and attribute, where they are not 8.
_WIDTHS = Rows(
    {
        " ".join(f"cuPointerGetAttribute.{n}" for n in (6, 8, 10, 13, 15, 21)): [4, 1],  # cuda.h says only "boolean"
        "cuPointerGetAttribute.2 cuPointerGetAttribute.9 cuPointerGetAttribute.16": [4],
        "cuMemPoolGetAttribute.1 cuMemPoolGetAttribute.2 cuMemPoolGetAttribute.3": [4],
        "cu*ExportToShareableHandle cuMemGetHandleForAddressRange": [4],
    }
)
# Outputs that a call which succeeds need not write.
_ON_ERROR = Rows({"*.failIdx *.phErrorNode": True})
# Members that are not looked at. NVIDIA's driver never writes borderColor: contract/textures.border_colour shows it.
_UNSAID = Rows({"*reserved* *.reserved *padding borderColor": True})


def versions(name: str) -> list[tuple[table.Abi, int, int]]:
    """Each version, with the first and the last CUDA whose callers get it."""
    known = table.function(name)
    abis = known.abis if known else ()
    ends = [*(_RELEASE_BEFORE.get(abi.since, abi.since - 10) for abi in abis[1:]), table.CUDA_VERSION]
    return [
        (abi, max(abi.since, FIRST_VERSION), end) for abi, end in zip(abis, ends, strict=True) if end >= FIRST_VERSION
    ]


def functions(wanted: Callable[[table.Abi], object]) -> list[str]:
    """Those that a World can call, of which some version is wanted."""
    known = [f.name for f in map(table.function, table.FUNCTIONS) if f and f.in_cuda_h and not f.deprecated]
    return [name for name in known if not LEFT_OUT.get(name) and any(wanted(abi) for abi, _, _ in versions(name))]


def offered(world: World, name: str) -> Iterator[tuple[table.Abi, int, int]]:
    """Those versions that this driver has."""
    for abi, first, last in versions(name):
        unadvertised = NEEDS.get(f"{name}.{abi.since}") and not world.gpu.attribute(NEEDS.get(f"{name}.{abi.since}"))
        if first <= world.version and not unadvertised:
            yield abi, first, min(last, world.version)


def questions(name: str) -> list[dict[str, Any]]:
    """For a function that gives one of many attributes: the argument that asks for each."""
    abi = versions(name)[-1][0]
    asking = [p for p in abi.inputs if p.name in ("attrib", "attribute", "attr", "limit") and abi.outputs]
    members = [(p.name, member) for p in asking for member in getattr(driver, p.type.name)]
    return [{name: int(member)} for name, member in members if "P2P_TOKENS" not in member.name]  # a padded struct


class Trial:
    """Plays the function's scene. `seen` has each output, member by member, and what the scene found."""

    def __init__(
        self, world: World, function: str, door: Door, around: Around = lambda call: call(), **given: Any
    ) -> None:
        self.world, self.function, self.abi = world, function, door.route.abi(function)
        self.seen: dict[str, Any] = {}
        self.unwritten: list[str] = []
        self._door, self._around, self._given = door, around, given
        self.text = ""
        if scene := SCENES.get(function):
            self.seen |= scene(self)
        else:
            self.do(function)

    def do(self, function: str, **given: Any) -> Outputs:
        """The function on trial goes by its route, and any other by the World's."""
        world, abi = self.world, self.abi
        if function != self.function:
            return world.call(function, **given)
        with ExitStack() as undo:
            if "stream" in self._given:  # it is also a member of some structs, so the World must give it
                undo.callback(setattr, world, "stream", world.stream)
                world.stream = self._given["stream"]
            args = world.arguments(abi, given | self._given)
        entry = self._door.entry(function)
        status, reply = self._around(lambda: entry.attempt(*args))
        nulls = f" with null for {', '.join(self._door.route.null)}" if self._door.route.null else ""
        self.text = status.call + nulls + f" as of CUDA {table.cuda(self._door.route.version or 0)}"
        if status != "CUDA_SUCCESS":
            raise CallFailed(f"{self.text} returned {status}", status.call, status)
        outputs = world.own(self._door, abi, tuple(reply))
        if outputs.get("edgeData"):  # unlike the nodes, it need not be cleared past the count
            del outputs["edgeData"][reply[-1] :]
        for at, output in enumerate(abi.outputs):
            if output.name in self._door.route.null or _ON_ERROR.get(f"{function}.{output.name}"):
                continue
            varies = _VARYING.get(f"{function}.{output.name}") or (at == 0 and RELEASES.get(function))
            for name, raw in _parts(output.name, output, outputs[output.name]):
                if not raw or any(raw[at : at + 4] == _POISON * min(4, len(raw)) for at in range(0, len(raw), 4)):
                    self.unwritten.append(name)
                if isinstance(value := outputs[output.name], Sized) and not output.length:
                    self._check_width(name, value, args)
                self.seen[name] = len(raw) if varies else raw
        return outputs

    def _check_width(self, name: str, value: Sized, args: list[Any]) -> None:
        asked = [int(arg) for arg, p in zip(args, self.abi.inputs, strict=True) if p.type.kind == "enum"]
        if value.width not in (widths := _WIDTHS.get(f"{self.function}.{asked[0]}", self.function) or [8]):
            raise Wrong(f"{self.text} wrote {value.width} bytes of {name}, not {widths[0]}")

    def faults(self, reference: "Trial") -> Iterator[str]:
        """What it left unwritten, and where it differs in what both have: another version has other outputs."""
        if self.unwritten:
            yield f"{self.text} did not write all of {', '.join(self.unwritten)}"
        for name, value in self.seen.items():
            if name not in self.unwritten + reference.unwritten and value != (other := reference.seen.get(name, value)):
                yield f"{name} is {_shown(value)} after {self.text}, and {_shown(other)} after {reference.text}"


def refused(statuses: list[str], world: World, function: str, door: Door, **options: Any) -> Iterator[str]:
    """The fault, unless the trial fails with one of these."""
    try:
        text, status = Trial(world, function, door, **options).text, "CUDA_SUCCESS"
    except CallFailed as error:
        text, status = error.call, error.status
    if status.removeprefix("CUDA_ERROR_") not in statuses:
        yield f"{text} returned {status}, not {' or '.join(statuses)}"


def _parts(name: str, output: table.Parameter, value: Any) -> Iterator[tuple[str, bytes]]:
    """The bytes that the call should have written."""
    kind = output.type
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _parts(f"{name}[{at}]", output, item)
    elif value is None or kind.name == "char":
        text, end, _ = (value or b"").partition(b"\0")
        yield name, text if end or output.stars == 2 else b""
    elif kind.kind == "struct":
        yield from _members(
            name, kind, value if isinstance(value, bytes) else ctypes.string_at(value.getPtr(), kind.size)
        )
    elif kind.kind == "float":
        yield name, struct.pack("f", value)
    else:
        size = value.width if isinstance(value, Sized) else 8 if output.stars == 2 or kind.kind == "void" else kind.size
        yield name, (int(value) % (1 << 8 * size)).to_bytes(size, "little")


def _members(name: str, kind: table.Type, raw: bytes) -> Iterator[tuple[str, bytes]]:
    members = kind.members
    for member in members:
        path, part = f"{name}.{member.name}".rstrip("."), raw[member.offset : member.end]
        if len(members) > 1 and _UNSAID.get(member.name):
            continue
        if member.type.kind == "struct" and not member.stars:
            yield from _members(path, member.type, part)
        elif member.type.kind == "bytes":  # of a union or a long array, only the start is sure to be used
            yield path, part if len(part) <= 16 else part[:4]
        else:
            yield path, part[: 8 if member.stars else member.type.size]


def _shown(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(value)
    return hex(int.from_bytes(value, "little")) if len(value) <= 8 else f"{value[:48]!r}"
