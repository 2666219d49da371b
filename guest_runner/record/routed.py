"""Runs a reproducer inside a worker, so that its calls reach the software device or pass through an injected fault."""

import ctypes
import os
import struct
import threading
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.entry import LIBCUDA, Driver
from gpuvet.guest_runner.api.routes import Pointer
from gpuvet.guest_runner.api.table import Abi, Parameter
from gpuvet.guest_runner.gpu import Gpu
from gpuvet.guest_runner.program import program
from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

WORDS = 24  # a stub passes on so many, which covers every function's arguments in registers and on the stack
_Words = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * WORDS)
_NOT_SUPPORTED = 801


def _passes(data: Data, **params: Any) -> Iterator[Expected]:
    yield Expected("exit_status", 0)


@program(oracle=_passes, after=(), context=False, fresh=True)
def run(gpu: Gpu, data: Data, library: str, symbols: list[str], env: dict[str, str]) -> Iterator[Any]:
    """The library is the reproducer, with stubs that call through `gpuvet_slots`."""
    os.environ |= env
    router, built = _Router(gpu.door.driver), ctypes.CDLL(library)
    slots = (ctypes.c_void_p * len(symbols)).in_dll(built, "gpuvet_slots")
    for at, symbol in enumerate(symbols):
        slots[at] = router.route(symbol)
    status: int = built.gpuvet_run()
    if router.error:
        raise router.error
    yield status


class _Router:
    def __init__(self, shared: Driver) -> None:
        self._shared = shared
        self._real = ctypes.CDLL(LIBCUDA) if shared.backend is driver else None
        self._kept: list[Any] = []
        self._contexts: dict[int, int] = {}
        self.error: Exception | None = None

    def route(self, symbol: str, address: int = 0) -> int:
        """The address to call."""
        abi = table.symbol_named(symbol)
        assert abi
        name = table.spelled(abi)
        if self._real:
            address = address or ctypes.cast(getattr(self._real, symbol), ctypes.c_void_p).value or 0
            function: Any = Pointer(abi, address)
        else:
            function = getattr(self._shared.backend, name, lambda *args: (_NOT_SUPPORTED,))
        wrapped = self._shared.inject(name, abi, function) if self._shared.inject else function
        if self._real and wrapped is function and abi.function != "cuGetProcAddress":
            return address

        def call(*words: int) -> int:
            try:
                return self._call(abi, function, wrapped, words)
            except Exception as error:  # ours, which must not pass for the driver's
                self.error = error
                return _NOT_SUPPORTED

        self._kept.append(_Words(call))
        return ctypes.cast(self._kept[-1], ctypes.c_void_p).value or 0

    def _call(self, abi: Abi, function: Any, wrapped: Any, words: tuple[int, ...]) -> int:
        given = {parameter.name: word for parameter, word in zip(abi.parameters, words, strict=False)}
        if self._real:
            function.null = tuple(output.name for output in abi.outputs if not given[output.name])
        elif abi.function == "cuCtxSetCurrent":  # Python forgets a C thread, and so its context, after each call
            self._contexts[threading.get_native_id()] = words[0]
        elif threading.current_thread() is not threading.main_thread():
            self._shared.backend.cuCtxSetCurrent(self._contexts[threading.get_native_id()])
        status, *outputs = wrapped(*(read(parameter, given) for parameter in abi.inputs))
        if not status and abi.function == "cuGetProcAddress" and outputs[0]:
            known = table.function(ctypes.string_at(given["symbol"]).decode())
            if found := known and known.at(words[2] & 0xFFFFFFFF):
                outputs[0] = self.route(found.symbol, int(outputs[0]))
        for output, value in zip(abi.outputs, outputs if not status else (), strict=False):
            if given[output.name]:
                write(output, given[output.name], value)
        return int(status)


def read(parameter: Parameter, given: dict[str, int]) -> Any:
    """An argument from C, as the bindings take it."""
    kind, word = parameter.type, given[parameter.name]
    if not parameter.stars:
        if kind.kind == "struct":
            ctypes.memmove((made := getattr(driver, kind.name)()).getPtr(), word.to_bytes(8, "little"), 8)
            return made
        word = int.from_bytes(word.to_bytes(8, "little")[: kind.size], "little", signed=kind.kind == "signed")
        return (
            next((one for one in getattr(driver, kind.name, ()) if int(one) == word), word)
            if kind.kind == "enum"
            else word
        )
    if not word:
        return 0 if kind.kind == "void" else None
    if kind.name == "char" or parameter.name == "image":
        return ctypes.string_at(word, -1 if kind.name == "char" else _image_size(word))
    if kind.kind == "void" and not parameter.length:
        return word
    counts = [word & 0xFFFFFFFF for name, word in given.items() if name.startswith("num") or name == "count"]
    size = 8 if kind.kind == "void" else kind.size

    def item(at: int) -> Any:
        if kind.kind == "struct":
            return getattr(driver, kind.name)(_ptr=at)
        value = int.from_bytes(ctypes.string_at(at, size), "little")
        return read(parameter._replace(stars=0), {parameter.name: value}) if kind.kind != "void" else value

    if parameter.returned or parameter.length == "1" or parameter.name.endswith("Params"):
        return item(word)
    if counts:
        return [item(word + size * at) for at in range(counts[0])]
    return item(word) if kind.kind == "struct" else word


def _image_size(address: int) -> int:
    """-1 for PTX, which is text."""
    if (magic := ctypes.string_at(address, 1)) == b"P":  # a fat binary
        return sum(struct.unpack("<6xHQ", ctypes.string_at(address, 16)))
    if magic != b"\x7f":
        return -1
    programs, sections, *counts = struct.unpack("<32xQQ6xHHHH2x", ctypes.string_at(address, 64))
    return max(programs + counts[0] * counts[1], sections + counts[2] * counts[3])


def write(parameter: Parameter, address: int, value: Any) -> None:
    """An output, as C takes it."""
    kind = parameter.type
    size = 8 if parameter.stars == 2 or kind.kind == "void" else kind.size
    if isinstance(value, list):
        for at, item in enumerate(value if parameter.stars == 1 else ()):
            write(parameter, address + at * size, item)
        return
    if isinstance(value, float):
        value = bytes(ctypes.c_float(value))
    elif kind.kind == "struct" and hasattr(value, "getPtr"):
        value = ctypes.string_at(value.getPtr(), size)
    raw = value if isinstance(value, bytes) else (int(value or 0) % (1 << 8 * size)).to_bytes(size, "little")
    ctypes.memmove(address, raw, min(len(raw), size) if parameter.stars == 2 else len(raw))
