"""Variables for what calls hand out."""

import ctypes
import re
from typing import Any

from cuda.bindings import driver

from gpuvet.guest_runner.api.describe import Args, plain_name
from gpuvet.guest_runner.api.entry import Entry
from gpuvet.guest_runner.api.table import Abi, Parameter
from gpuvet.guest_runner.api.values import number
from gpuvet.guest_runner.kernels import Image
from gpuvet.guest_runner.record.answers import Answer, from_call
from gpuvet.guest_runner.record.arguments import Opaque, Range, Variables
from gpuvet.guest_runner.record.host import Host

_LOOKS_UP = re.compile("Get|Pop|Retain|Find")
_HIDES = re.compile("TexObject|SurfObject|TensorMap|GetGlobal|GetManaged|cuLink|cuLibrary")
_GLOBALS = re.compile(rb"(?m)^(\.visible |\.weak )?\.(global|const) ")
_PER_THREAD_FLAG = 2


class Outputs:
    def __init__(self, variables: Variables, host: Host, image: Image, device: int | str) -> None:
        self._variables, self._host, self._image, self._device = variables, host, image, device
        self._pointers: dict[tuple[str, bool], str] = {}  # by function, and whether it is the per-thread one
        self._loaded: dict[int, Image] = {}  # by module, where a case brought its own PTX
        self.broken: list[Answer] = []  # promises that did not hold, since the last check
        self.hidden = bool(_GLOBALS.search(image.ptx))  # kernels may reach memory that is not among their parameters

    def pointer(self, entry: Entry) -> str:
        """The variable that holds the function, if the case looked it up."""
        if not entry.route.startswith("cuGetProcAddress"):
            return ""
        symbol = entry.describer.title
        if not (name := self._pointers.get((re.sub(r"(_v\d)?(_pt..)?$", "", symbol), "_pt" in symbol))):
            name = self._pointers.get((re.sub(r"_v\d$", "", symbol), True))
        if not name:
            raise Opaque("it was looked up in an unusual way")
        return name

    def changes(self, entry: Entry, given: dict[str, Any]) -> dict[str, Any]:
        """Arguments that a reproducer gives otherwise: it is told its device, and leaves out the same outputs."""
        own = self._device if isinstance(self._device, int) else given.get("ordinal")
        if entry.name == "cuDeviceGet" and given["ordinal"] == (0 if self._device == "software" else own):
            return {"ordinal": "DEVICE"}
        return dict.fromkeys(getattr(entry.function, "null", ()), 0)

    def name(
        self, entry: Entry, abi: Abi, given: dict[str, Any], reply: Args, pages: list[Range]
    ) -> tuple[Args, dict[str, Any]]:
        """The reply, with its numbers marked; and the new variables, and the old ones that they are the same as."""
        values, made, same = list(reply[1:]), {}, {}
        self.hidden |= bool(_HIDES.search(entry.name))
        for at, (output, value) in enumerate(zip(abi.outputs, values, strict=False)):
            old = ""
            if word := _number_in(output, value, given):
                name = self._variables.new("pitch" if "Pitch" in output.name else "answer")
                values[at], made[output.name] = from_call(word[0], name, self.broken), name
                continue
            if value is None or output.length or output.direction == "inout":
                continue
            if output.type.kind == "address" or output.name == "pp":
                name, old = self._memory(entry.name, output, given, values[at:])
            elif output.type.kind == "handle" or output.type.name == "CUdevice":
                name, old = self._handle(entry.name, output, given, number(value))
            elif output.name == "pfn":
                name = self._variables.new("found")
                self._pointers[given["symbol"].decode(), int(given["flags"]) == _PER_THREAD_FLAG] = name
            elif output.type.name == "CUtensorMap":
                self._variables.encoded.append(ctypes.string_at(value.getPtr(), output.type.size))
                continue
            elif output.type.kind == "enum":
                name = self._variables.new("answer")
            else:
                continue
            if name:
                made[output.name] = name
            if old:
                same[name] = old
        if entry.name == "cuGraphAddMemAllocNode" and (start := number((asked := given["nodeParams"]).dptr)):
            made["nodeParams.dptr"] = name = self._variables.new("buffer")
            self._variables.ranges.append(Range(name, start, start + asked.bytesize, on_host=False))
        if entry.name == "cuMemHostRegister" and pages:
            self._variables.ranges.append(pages[0])
            self._host.watch(pages[0])
        mapped = entry.name == "cuMemSetAccess" and self._variables.readable(number(given["ptr"]), 1)
        if mapped and (known := self._variables.holder(number(given["ptr"]))):
            self._host.lose(known, "the host maps it for itself")
        self.hidden |= isinstance(image := given.get("image"), bytes) and bool(_GLOBALS.search(image))
        return (reply[0], *values), {"made": made, "same": same}

    def _memory(self, function: str, output: Parameter, given: dict[str, Any], values: list[Any]) -> tuple[str, str]:
        variables, start = self._variables, number(values[0])
        if _LOOKS_UP.search(function):
            for inside in (start, number(given.get("p"))):
                if (owner := variables.holder(inside, owner=True)) and owner.start <= inside < owner.end:
                    name = variables.new("alias")
                    variables.ranges.append(Range(name, start, start + owner.end - inside, False))
                    return name, owner.name
        # If it is given no size, its next output is one, or a pitch.
        size = given.get("bytesize") or given.get("size") or sum(map(number, values[1:2])) * given.get("Height", 1)
        on_host = output.name == "pp" or "Managed" in function
        known = Range(variables.new("host" if output.name == "pp" else "buffer"), start, start + size, on_host)
        if start and size:
            variables.ranges.append(known)
            if "Managed" in function or (on_host and variables.readable(start, size)):
                self._host.watch(known)
        return known.name, ""

    def _handle(self, function: str, output: Parameter, given: dict[str, Any], handle: int) -> tuple[str, str]:
        variables, kind = self._variables, output.type.name
        if not handle and kind != "CUdevice":
            return "", ""
        old = variables.handles.get((kind, handle), "") if _LOOKS_UP.search(function) else ""
        word = kind.removeprefix("CU")
        if kind in ("CUfunction", "CUkernel"):
            symbol = given.get("name", b"").decode(errors="replace")
            word += f"_{plain_name(symbol)}" if symbol else ""
            variables.kernels.pop(handle, None)
            signatures = self._loaded.get(number(given.get("hmod")), self._image).signatures
            if symbol in signatures:
                variables.kernels[handle] = [parameter.size for parameter in signatures[symbol]]
            elif (parent := number(given.get("kernel"))) in variables.kernels:
                variables.kernels[handle] = variables.kernels[parent]
        elif kind == "CUmodule" and not old:
            self._loaded.pop(handle, None)
            if isinstance(text := given.get("image"), bytes) and b".entry" in text and text.isascii():
                self._loaded[handle] = Image("", "ptx")
                self._loaded[handle].ptx = text
        variables.handles[kind, handle] = name = variables.new(word)
        return name, old


def _number_in(output: Parameter, value: Any, given: dict[str, Any]) -> list[int]:
    """The output, if it is a number. One behind a void pointer is read as 64 bits, so its sign would be lost."""
    if output.type.kind in ("signed", "unsigned") and output.type.name != "CUdevice":
        return [value] if type(value) is int else []
    if output.type.kind != "void" or output.stars != 1 or given.get(output.length, 0) > 8:
        return []
    value = int(value) if isinstance(value, (driver.cuuint64_t, driver.cuuint32_t)) else value
    return [value] if type(value) in (int, bool) and 0 <= value < 1 << 40 else []
