"""Which library serves each function, by each route, and whether any lies past the layer under test."""

import ctypes
import functools
import os
import uuid
from collections.abc import Iterator
from typing import Any

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.door import LEGACY_FLAG, PER_THREAD_FLAG, Door
from gpuvet.guest_runner.api.routes import FINDERS

# NVIDIA does not document these. The runtime of CUDA 13.0 asks for them as it starts.
EXPORT_TABLES = (
    "6bd5fb6c-5bf4-e74a-8987-d93912fd9df9",
    "a094798c-2e74-2e74-93f2-0800200c0a66",
    "42d85a81-23f6-cb47-8298-f6e78a3aecdc",
    "c693336e-1121-df11-a8c3-68f355d89593",
    "263e8860-7cd2-6143-92f6-bbd5006dfa7e",
    "d4082055-bde6-704b-8d34-ba123c66e1f2",
)
_NO_FILE = "(code that is in no library)"
_NOT_INITIALIZED = 3
_OWNING = ("cuInit", "cuDevicePrimaryCtxRetain")  # a library that serves both is no mere shim or loader
_WSL = "/wsl/drivers/"  # where WSL's libcuda.so.1, which is only a loader, finds the driver
_Word = ctypes.c_void_p

Place = tuple[str, str, str]  # a function, a route, and the library; none if the route does not find it


def survey(door: Door) -> list[dict[str, Any]]:
    """The fields of result.Served. It calls no function that it finds, but for a second libcuda's cuDeviceGetCount."""
    places = dict.fromkeys(_places(door))
    others = {library for _, _, library in places} - {"", _NO_FILE, path_of(door.library), *_preloaded()}
    leaks = {library for library in others if _is_past_the_layer(door, library, set(places))}
    routes: dict[tuple[str, str], list[str]] = {}
    for name, by, library in places:
        routes.setdefault((library, name), []).append(by)
    groups: dict[tuple[str, ...], list[str]] = {}
    for (library, name), ways in routes.items():
        groups.setdefault((library, *ways), []).append(name)
    return [
        {"library": library, "routes": ways, "functions": names, "leak": library in leaks}
        for (library, *ways), names in sorted(groups.items())
    ]


def export_tables(door: Door) -> dict[str, bool]:
    function = _find(door, "cuGetProcAddress_v2", "cuGetExportTable", 3000, LEGACY_FLAG)
    given = {}
    for name in EXPORT_TABLES:
        out, text = _Word(), f"cuGetExportTable(pExportTableId={name})"
        refused = not function or _call(door, text, function, ctypes.byref(out), uuid.UUID(name).bytes)
        given[name] = not refused and bool(out.value)
    return given


def path_of(library: ctypes.CDLL) -> str:
    # A handle from dlopen points to the loader's link_map, whose second word is the file's name.
    return _real(ctypes.c_char_p.from_address(library._handle + ctypes.sizeof(_Word)).value or b"")


def _places(door: Door) -> Iterator[Place]:
    newest = min(door.driver.version or table.CUDA_VERSION, table.CUDA_VERSION)
    routes = [by for by in FINDERS if by == "dlsym" or hasattr(door.library, by)]
    for name in table.everything():
        abi, known = table.declared(name), table.function(name)
        assert abi and known
        if abi.since > newest and not (name == known.name and (abi := known.at(newest))):
            continue
        for by in routes:
            asked = abi.symbol if by == "dlsym" else abi.function
            # The headers date a few functions earlier than drivers do.
            found = _find(door, by, asked, abi.since, LEGACY_FLAG) or _find(door, by, asked, newest, LEGACY_FLAG)
            yield name, by, _library_at(found)
            if abi.per_thread and abi.per_thread[1] <= newest:
                asked = abi.per_thread[0] if by == "dlsym" else abi.function
                if found := _find(door, by, asked, abi.per_thread[1], PER_THREAD_FLAG):
                    yield name, by, _library_at(found)


def _find(door: Door, by: str, name: str, version: int, flags: int) -> int:
    """As the bindings do, it takes the pointer and ignores the status."""
    exported = ctypes.cast(getattr(door.library, name if by == "dlsym" else by, 0), _Word).value or 0
    if by == "dlsym" or not exported:
        return exported
    out, search = _Word(), _Word()
    text = f"{by}(symbol={name!r}, driverVersion={version}, flags={flags})"
    _call(door, text, exported, name.encode(), ctypes.byref(out), version, flags, ctypes.byref(search))
    return out.value or 0


def _call(door: Door, text: str, address: int, *args: Any) -> int:
    """On record, should it hang or crash. It is not traced: that would cost a round trip for each of thousands."""
    slot = door.driver.ring.begin(text)
    status: int = ctypes.CFUNCTYPE(ctypes.c_int, *[_Word] * len(args))(address)(*args)
    door.driver.ring.end(slot, status)
    return status


def _is_past_the_layer(door: Door, library: str, places: set[Place]) -> bool:
    """A shim or a loader also hands out another libcuda's functions, but by design: that is the driver it runs on."""
    layer = path_of(door.library)
    if _WSL in library or not _own(library, "cuInit"):
        return False
    if {_is_started(door, layer), _is_started(door, library)} == {True, False}:
        return True
    routes = {by for _, by, place in places if place == library}
    return layer not in _preloaded() and any(all((name, by, layer) in places for name in _OWNING) for by in routes)


def _is_started(door: Door, library: str) -> bool | None:
    if not (function := _own(library, "cuDeviceGetCount")):
        return None
    return _call(door, f"cuDeviceGetCount() in {library}", function, ctypes.byref(_Word())) != _NOT_INITIALIZED


def _own(library: str, symbol: str) -> int:
    """Its address, if the library defines it. By the loader's own dlsym, since a layer may replace the usual one."""
    try:
        handle = ctypes.CDLL(library, mode=os.RTLD_NOLOAD)._handle
    except OSError:
        return 0
    address = ctypes.CFUNCTYPE(_Word, _Word, _Word)(("dlsym", _loader()))(handle, symbol.encode()) or 0
    return address if _library_at(address) == library else 0


def _library_at(address: int) -> str:
    info = (ctypes.c_char_p * 4)()  # Dl_info, which begins with the file's name
    if not address:
        return ""
    return _real(info[0]) if _loader().dladdr(_Word(address), info) and info[0] else _NO_FILE


def _preloaded() -> set[str]:
    names = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return {path_of(ctypes.CDLL(name, mode=os.RTLD_NOLOAD)) for name in names}


@functools.cache
def _loader() -> ctypes.CDLL:
    return ctypes.CDLL("libdl.so.2")


@functools.cache
def _real(name: bytes) -> str:
    return os.path.realpath(os.fsdecode(name))
