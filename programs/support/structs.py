"""Filling and comparing structs of the bindings."""

import ctypes
import functools
from typing import Any

from cuda.bindings import driver

from gpuvet.guest_runner.api import table


def filled(struct: Any, **members: Any) -> Any:
    """Of a struct or of the name of its type. Two underscores or a dot lead into a member."""
    struct = getattr(driver, struct)() if isinstance(struct, str) else struct
    for path, value in members.items():
        *parents, name = path.replace("__", ".").split(".")
        setattr(functools.reduce(getattr, parents, struct), name, value)
    return struct


def bytes_of(struct: Any) -> bytes:
    return ctypes.string_at(struct.getPtr(), table.type_of(struct).size)


def changed(given: Any, got: Any) -> str:
    """The members in which two structs differ."""
    kind = table.type_of(given)
    ours, theirs = bytes_of(given), bytes_of(got)
    names = [name for name, start, end, *_ in kind.members if ours[start:end] != theirs[start:end]]
    return "+".join(names) or "none"
