"""The one way to the driver, by whatever route: it finds each function, and skips one that is too new."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.describe import Describer
from gpuvet.guest_runner.api.entry import LIBCUDA, Driver, Entry, Function, addresses
from gpuvet.guest_runner.api.routes import FINDERS, UNWRITTEN, Pointer, Route
from gpuvet.guest_runner.api.status import Status
from gpuvet.guest_runner.errors import CallFailed, Skip, Wrong
from gpuvet.guest_runner.supervisor.ring import RAISED

LEGACY_FLAG, PER_THREAD_FLAG = 1, 2  # of cuGetProcAddress

Found = tuple[str, str, table.Abi | None, Function]  # its name in cuda.h, the name to show, its version, itself


class Door:
    def __init__(self, shared: Driver, route: Route = Route()) -> None:  # noqa: B008
        self.driver, self.route = shared, route
        self.entry = functools.cache(self._entry)
        self.cu = Functions(lambda name: self.entry(name).checked)  # the outputs; an error ends the case
        self.code = Functions(lambda name: self.entry(name).status)  # the status's name

    def attempt(self, name: str, *args: Any) -> tuple[Status, list[Any]]:
        return self.entry(name).attempt(*args)

    def prepare(self, name: str, *args: Any, allowed: int | None = 0) -> Callable[[], int]:
        """A call to make many times, described only once. It gives its status."""
        entry, plain = self.entry(name), addresses(args)
        text = entry.describer.text(plain)

        def call(kept: object = args) -> int:
            return int(entry.enter(plain, text, allowed)[0])

        return call

    def recorded(self, text: str, action: Callable[[], Any]) -> Any:
        """For a step that runs the driver's code and is no call of its API, such as dlopen."""
        ring, trace = self.driver.ring, self.driver.trace
        slot, status = ring.begin(text), RAISED
        number = trace.called(step=text) if trace else 0
        try:
            result, status = action(), 0
        finally:
            ring.end(slot, status)
        if trace:
            trace.returned(number, 0)
        return result

    @functools.cached_property
    def library(self) -> ctypes.CDLL:
        return self.recorded(f"dlopen({LIBCUDA})", lambda: ctypes.CDLL(LIBCUDA))

    def _entry(self, name: str) -> Entry:
        shared, by = self.driver, self.route.by
        spelled, title, abi, function = self._bound(name) if by == "bindings" else self._pointed(name)
        describer = Describer(title, abi, shared.readers, "" if by == "bindings" else by)
        return Entry(
            shared, spelled, by, shared.inject(spelled, abi, function) if shared.inject else function, describer
        )

    def _bound(self, name: str) -> Found:
        known = table.function(name)
        if not hasattr(driver, name):
            if not (table.declared(name) and driver.CUDA_VERSION < table.CUDA_VERSION):
                raise AttributeError(f"cuda.bindings.driver has no function {name}")
            # The headers date a few functions earlier than they were declared.
            needed = table.since(name) if table.since(name) > driver.CUDA_VERSION else table.CUDA_VERSION
            raise Skip(f"{name} needs cuda-bindings for CUDA {table.cuda(needed)}")
        if not (function := getattr(self.driver.backend, name, None)):
            raise Skip(f"the software device lacks {name}")
        self._require(name, table.since(name))
        # The bindings for CUDA 12 give some names to an older version, with other parameters.
        abis = [table.declared(name), *(known.abis[::-1] if known else ())]
        count = getattr(driver, name).__code__.co_argcount
        return name, name, next((abi for abi in abis if abi and len(abi.inputs) == count), None), function

    def _pointed(self, name: str) -> Found:
        route, abi = self.route, self.route.abi(name)
        if self.driver.backend is not driver:
            raise Skip(f"the software device lacks {route.by}")
        symbol, since = route.symbol(abi)
        self._require(symbol, version := max(since, route.version or 0))
        asked = abi.function, symbol, version if name == abi.function else since
        try:
            address = self._address(route.by, *asked)
        except (CallFailed, Wrong) as error:
            if not route.or_else:
                raise
            try:
                address = self._address("cuGetProcAddress_v2" if route.by == "dlsym" else "dlsym", *asked)
            except (CallFailed, Wrong):
                raise error from None
        return table.spelled(abi), symbol, abi, Pointer(abi, address, route.null)

    def _address(self, by: str, function: str, symbol: str, version: int) -> int:
        if by == "dlsym":
            address = ctypes.cast(getattr(self.library, symbol, 0), ctypes.c_void_p).value
        else:
            flags = PER_THREAD_FLAG if self.route.per_thread else LEGACY_FLAG
            found = self._finder.cu.cuGetProcAddress(function.encode(), version, flags)
            address = found[0] if isinstance(found, tuple) else found
        if not address or address == UNWRITTEN:
            message = f"{symbol} is missing from {LIBCUDA}: {by} does not find it"
            raise CallFailed(message, f"{symbol}() via {by}", "missing")
        return address

    @functools.cached_property
    def _finder(self) -> "Door":
        return Door(self.driver, Route("dlsym", FINDERS[self.route.by] or FINDERS["cuGetProcAddress_v2"]))

    def _require(self, name: str, version: int) -> None:
        if 0 < self.driver.version < version:
            newer = "newer than " if version > table.CUDA_VERSION else ""
            needed, there = table.cuda(min(version, table.CUDA_VERSION)), table.cuda(self.driver.version)
            raise Skip(f"{name} needs a driver for CUDA {newer}{needed}, and this one is for {there}")


class Functions:
    """`functions.cuName(*args)` calls `find("cuName")(*args)`. It is found when first called, not when first named."""

    def __init__(self, find: Callable[[str], Function]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Function:
        found: Function | None = None

        def call(*args: Any) -> Any:
            nonlocal found
            if found is None:
                setattr(self, name, found := self._find(name))
            return found(*args)

        return call
