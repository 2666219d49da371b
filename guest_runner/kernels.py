"""A program's compiled kernels, and launching them with arguments packed to fit their signatures."""

import ctypes
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpuvet.guest_runner.api.describe import plain_name
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.values import KernelParameter, Signature
from gpuvet.guest_runner.buffers import Buffer

Dim = int | Sequence[int]
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_PARAM = re.compile(r"\.param\s+(?:\.align\s+(\d+)\s+)?\.([busf])(\d+)[^,\[]*(?:\[(\d+)\])?")


class Image:
    """What the host compiled: `cubin` (absent for the software device), `ptx`, and `code`, the one to load."""

    def __init__(self, folder: str, kind: str) -> None:
        self._folder = Path(folder)
        self._kind = kind
        self.parameter_names: dict[str, list[str]] = {}  # by kernel, where the host could read them in the source

    @cached_property
    def ptx(self) -> bytes:
        return (self._folder / "ptx").read_bytes()

    @cached_property
    def cubin(self) -> bytes:
        return (self._folder / "cubin").read_bytes()

    @property
    def code(self) -> bytes:
        return self.ptx if self._kind == "ptx" else self.cubin

    @cached_property
    def signatures(self) -> dict[str, list[KernelParameter]]:
        return {symbol: self._signature(symbol, params) for symbol, params in _ENTRY.findall(self.ptx.decode())}

    def _signature(self, symbol: str, text: str) -> list[KernelParameter]:
        found, names = _PARAM.findall(text), self.parameter_names.get(plain_name(symbol), [])
        names = names if len(names) == len(found) else [f"arg{at}" for at in range(len(found))]
        return [
            KernelParameter(name, int(bits) // 8 * int(n or 1), int(alignment or int(bits) // 8), kind == "f")
            for name, (alignment, kind, bits, n) in zip(names, found, strict=True)
        ]


class Arguments:
    """The `void *kernelParams[]` of a launch. Its `address` is good for as long as this object lives."""

    def __init__(self, kernel: str, params: list[KernelParameter], args: Sequence[Any]) -> None:
        if len(args) != len(params):
            raise TypeError(f"{kernel} takes {len(params)} arguments, not {len(args)}")
        self._values = list(map(_pack, args, params))
        for index, raw in enumerate(self._values):
            if len(raw) != params[index].size:
                raise TypeError(f"argument {index + 1} of {kernel} has {params[index].size} bytes, not {len(raw)}")
        self._pointers = (ctypes.c_char_p * len(params))(*self._values)
        self.address = ctypes.addressof(self._pointers) if params else 0


def _pack(arg: Any, param: KernelParameter) -> bytes:
    if isinstance(arg, Buffer):
        return arg.ptr.to_bytes(8, "little")
    if isinstance(arg, int) and not param.is_float:
        return arg.to_bytes(param.size, "little", signed=arg < 0)
    if isinstance(arg, np.ndarray) and arg.ndim:
        return struct.pack("Q", arg.ctypes.data)
    if isinstance(arg, (np.generic, np.ndarray)):
        return arg.tobytes()
    if isinstance(arg, (float, int)):
        return struct.pack("f" if param.size == 4 else "d", arg)
    if isinstance(arg, bytes):
        return arg
    raise TypeError(f"a kernel cannot take a {type(arg).__name__}")


AfterLaunch = Callable[[Any, Sequence[Any]], None]


@dataclass
class Kernel:
    door: Door
    name: str
    handle: Any
    params: list[KernelParameter]
    after_launch: AfterLaunch | None = None

    def __post_init__(self) -> None:
        readers = self.door.driver.readers  # so that a launch by any call shows its arguments
        readers.signatures[int(self.handle)] = Signature(self.params, readers.names)

    def arguments(self, *args: Any) -> Arguments:
        return Arguments(self.name, self.params, args)

    def grid(self, grid: Dim, block: Dim, shared: int = 0, stream: Any = 0) -> Callable[..., None]:
        """A function that launches the kernel in this shape."""
        shape = (self.handle, *_three(grid), *_three(block), shared, stream)

        def launch(*args: Any) -> None:
            arguments = self.arguments(*args)
            self.door.cu.cuLaunchKernel(*shape, arguments.address, 0)
            if self.after_launch:
                self.after_launch(stream, args)

        return launch

    def attempt(self, grid: Dim, block: Dim, *args: Any, shared: int = 0, stream: Any = 0) -> str:
        """Launches it and gives the status's name, for a launch that may be refused or may fault."""
        arguments = self.arguments(*args)
        call = (self.handle, *_three(grid), *_three(block), shared, stream, arguments.address, 0)
        return self.door.code.cuLaunchKernel(*call)

    def cover(self, n: int, block: int = 256, shared: int = 0, stream: Any = 0) -> Callable[..., None]:
        """Like grid(), with at least `n` threads in a row."""
        return self.grid(max(1, -(-n // block)), block, shared, stream)


def _three(dim: Dim) -> tuple[int, ...]:
    return (int(dim), 1, 1) if isinstance(dim, (int, np.integer)) else (*map(int, dim), 1, 1)[:3]


class Module:
    """An image loaded in the current context. Its kernels are its attributes."""

    def __init__(self, door: Door, image: Image, code: bytes | None = None) -> None:
        self.handle = door.cu.cuModuleLoadData(code or image.code)
        # All of them now: with lazy loading, fetching one later could wait for a running kernel.
        self.by_name: dict[str, Kernel] = {}
        for symbol, params in image.signatures.items():
            handle = door.cu.cuModuleGetFunction(self.handle, symbol.encode())
            self.by_name[plain_name(symbol)] = Kernel(door, plain_name(symbol), handle, params)

    def __getattr__(self, name: str) -> Kernel:
        if name not in self.by_name:
            raise AttributeError(f"the program's .cu has no kernel {name}; it has {', '.join(self.by_name)}")
        return self.by_name[name]
