"""One function's calls with their arguments named: as a line for people, and as values for a trace.

A line is made before every call, so all that can be worked out beforehand is. benchmarks/calls.py times it.
"""

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

from gpuvet.guest_runner.api.table import Abi, Parameter
from gpuvet.guest_runner.api.values import Items, Members, Reader, Readers

Args = tuple[Any, ...]
Result = Callable[[Args, Sequence[Any], int], Any]  # of a call's inputs, its outputs, and the margin of new memory

# Functions that may give back what an earlier call made. Any other handle or address is new, even at an old place.
_LOOKS_UP = re.compile("Get|Pop|Retain|Find|Enumerate")
_UNREADABLE = (TypeError, ValueError, AttributeError, IndexError, struct.error)  # an argument of an unforeseen kind


class Describer:
    def __init__(self, title: str, abi: Abi | None, readers: Readers, route: str = "") -> None:
        """`abi` is None for a function that the table lacks, whose arguments go by position."""
        self.title, self.abi = title, abi
        self._readers, self._names = readers, readers.names
        self._ending = f") via {route}" if route else ")"
        self._inputs, self._outputs = (abi.inputs, abi.outputs) if abi else ([], [])
        self._at = {parameter.name: at for at, parameter in enumerate(self._inputs)}
        self._input_readers = [self._reader(parameter) for parameter in self._inputs]
        self._not_numbers = [(at, read) for at, read in enumerate(self._input_readers) if read is not int]
        holes = ["%d" if read is int else "%s" for read in self._input_readers]
        self._template = f"{title}({', '.join(map('='.join, zip(self._at, holes, strict=True)))}{self._ending}"
        self._results = dict(self._find_results())
        self._only_result = next(iter(self._results.values())) if len(self._results) == 1 else None
        self.results_template = "\t" + ", ".join(f"{name}=%s" for name in self._results)
        self.has_results = bool(self._results)
        self.text = self._launch_text if "kernelParams" in self._at else self._text

    def _text(self, args: Args) -> str:
        try:
            values = list(args)
            for at, read in self._not_numbers:
                values[at] = read(values[at])
            return self._template % tuple(values)
        except _UNREADABLE:
            return f"{self.title}({self.inputs(args).listed()}{self._ending}"

    def _launch_text(self, args: Args) -> str:
        """In the shape of a launch in C++: the kernel, the grid, then the kernel's own arguments."""
        try:
            read = self._input_readers
            if len(args) == 4:
                config, function, pointers, extra = args
                kernel, shape = read[1](function), f"config={read[0](config)}"
            else:
                function, x, y, z, width, height, depth, shared, stream, pointers, extra = (*args, 0)[:11]
                grid = x if y == z == 1 else f"{x}x{y}x{z}"
                block = width if height == depth == 1 else f"{width}x{height}x{depth}"
                kernel, opted = read[0](function), f", shared={shared}" if shared else ""
                shape = f"grid={grid}, block={block}{opted}, stream={read[8](stream)}"
            signature = self._readers.signatures.get(int(function))
            return f"{self.title}<{kernel}>({shape}{signature.text(pointers, extra) if signature else ''}{self._ending}"
        except _UNREADABLE:
            return self._text(args)

    def inputs(self, args: Args) -> Members:
        if len(args) > len(self._inputs):
            return Members({f"arg{at}": self._readers.any(arg) for at, arg in enumerate(args)})
        members = Members(zip(self._at, map(self._read, self._input_readers, args), strict=False))
        if "kernelParams" in members:
            pointers, extra = (*args, 0)[self._at["kernelParams"] :][:2]
            signature = self._readers.signatures.get(int(args[self._at["f"]] or 0))
            if signature and type(pointers) is type(extra) is int:
                members["kernelParams" if pointers else "extra"] = signature.members(pointers, extra)
        return members

    def results(self, args: Args, outputs: Sequence[Any], margin: int) -> Args:
        """Of a call that succeeded. It names the handles and the memory that the call made."""
        try:
            if self._only_result:  # as most have
                return (self._only_result(args, outputs, margin),)
            return tuple([result(args, outputs, margin) for result in self._results.values()])
        except _UNREADABLE:
            return tuple(map(self._readers.any, [*outputs, *[None] * len(self._results)]))[: len(self._results)]

    def named(self, results: Args) -> Members:
        return Members(zip(self._results, results, strict=False))

    def _reader(self, parameter: Parameter) -> Reader:
        kind, stars = parameter.type, parameter.stars
        if kind.kind == "void" and (parameter.length or (parameter.returned and stars == 1)):
            return self._readers.any  # the value itself, not its address
        if parameter.returned and kind.name != "char":
            return self._readers.of(kind, 1 if parameter.length else stars - 1)
        return self._readers.of(kind, stars)

    def _read(self, read: Reader, value: Any) -> Any:
        try:
            return read(value)
        except _UNREADABLE:
            return self._readers.any(value)

    def _find_results(self) -> list[tuple[str, Result]]:
        found = [(output.name, self._output(at, output)) for at, output in enumerate(self._outputs)]
        for at, parameter in enumerate(self._inputs):
            if parameter.direction == "inout" and parameter.type.kind == "struct":
                found.append((parameter.name, self._changed_struct(at)))
        if self.title.startswith("cuMemHostRegister"):
            found.append(("p", lambda args, *_: self._names.add_range("host", int(args[0]), args[1])))
        return found

    def _output(self, at: int, output: Parameter) -> Result:
        if output.type.kind == "address" or output.name == "pp":
            return self._memory(at, "host" if output.name == "pp" else "buffer")
        if output.type.kind != "handle":
            read = self._reader(output)
            return lambda args, outputs, margin: 0 if outputs[at] is None else read(outputs[at])
        handles = self._names.handles(output.type.name)
        name = handles.find if _LOOKS_UP.search(self.title) else handles.add
        if output.type.name in ("CUfunction", "CUkernel"):
            return lambda args, outputs, margin: self._kernels(handles, outputs[at], args)
        if output.length:
            return lambda args, outputs, margin: Items(map(name, outputs[at] or ()))
        return lambda args, outputs, margin: name(outputs[at])

    def _kernels(self, handles: Any, made: Any, args: Args) -> Any:
        if isinstance(made, list):
            return Items(self._kernels(handles, one, args) for one in made)
        self._readers.signatures.pop(int(made or 0), None)  # the handle may be another kernel's now
        if "name" in self._at:
            return handles.add(made, plain_name(args[self._at["name"]].decode(errors="replace")))
        return handles.find(made)

    def _memory(self, at: int, kind: str) -> Result:
        names, given = self._names, self._at.get("bytesize", self._at.get("size"))
        if given is not None:
            return lambda args, outputs, margin: names.add_range(kind, int(outputs[at]), args[given], margin)
        if "Height" in self._at:  # the next output is the pitch
            return lambda args, outputs, margin: names.add_range(kind, int(outputs[0]), outputs[1] * args[1])

        def found(args: Args, outputs: Sequence[Any], margin: int) -> Any:
            """If there is a next output, it is the size."""
            address, size = int(outputs[at] or 0), int(sum(outputs[at + 1 : at + 2]))
            return address and (names.place(address) or names.add_range(kind, address, size))

        return found

    def _changed_struct(self, at: int) -> Result:
        def changed(args: Args, outputs: Sequence[Any], margin: int) -> Any:
            if size := getattr(args[at], "bytesize", 0):  # an allocation node
                self._names.add_range("buffer", int(args[at].dptr), size)
            return self._input_readers[at](args[at])

        return changed


def plain_name(symbol: str) -> str:
    """`saxpy` from `_Z5saxpyPfS_i`, so that extern "C" is optional."""
    mangled = re.match(r"_Z(\d+)", symbol)
    return symbol[mangled.end() :][: int(mangled[1])] if mangled else symbol
