"""What a target's `expect` states. harness/run/expect.py holds the target to it."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from gpuvet.oracles.quota.amounts import CONTEXT, Quota

_LEAST_MEMORY = 64 << 20  # memory is taken in pieces of 2 MiB, which must be small beside it
_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)
_DRIVER = re.compile(r"\s*(?:(?:cuda\s*)?(\d\d?(?:\.\d\d?)?)|(\d{3,4}(?:\.\d{1,4}){0,2}))\s*", re.IGNORECASE | re.ASCII)


def size(text: str) -> int | None:
    """In bytes. Every unit is binary, as on a GPU's box."""
    found = _SIZE.fullmatch(text)
    return int(float(found[1]) * 1024 ** " kmgt".index((found[2] or " ").casefold())) if found else None


def words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


class Expect(Struct, forbid_unknown_fields=True, kw_only=True):
    gpu: str | None = None
    memory: str | None = None
    margin: str | None = None  # of that memory, what the device may keep back
    multiprocessors: Annotated[int, Meta(ge=1)] | None = None
    driver: str | None = None

    def __post_init__(self) -> None:
        if self.gpu is not None and not words(self.gpu):
            raise ValueError(f'gpu = {self.gpu[:50]!r} holds no word of a name, such as "H100"')
        self.versions()
        self.quota()

    def versions(self) -> tuple[str | None, str | None]:
        """The driver's version of CUDA, or else its release."""
        if self.driver is None:
            return None, None
        if not (found := _DRIVER.fullmatch(self.driver)):
            forms = 'a release, such as "580.178", nor a version of CUDA, such as "13.0"'
            raise ValueError(f"driver = {self.driver[:50]!r} is neither {forms}")
        return found[1], found[2]

    def quota(self) -> Quota | None:
        if self.memory is None:
            if self.margin is not None:
                raise ValueError("margin is a part of memory, which is not stated")
            return None
        memory = _bytes("memory", self.memory)
        if memory < _LEAST_MEMORY:
            raise ValueError(f'memory = {self.memory[:50]!r} is less than 64 MiB; give its unit, as in "8GiB"')
        if self.margin is None:
            return Quota(memory, min(max(CONTEXT, memory // 20), memory // 2))
        margin = _bytes("margin", self.margin)
        if margin > memory // 2:
            raise ValueError("margin is more than half of memory")
        if 0 < margin < 1 << 20:
            raise ValueError(f'margin = {self.margin[:50]!r} is less than 1 MiB; give its unit, as in "512MiB"')
        return Quota(memory, margin)


def _bytes(key: str, text: str) -> int:
    if (nbytes := size(text)) is None:
        raise ValueError(f'{key} = {text[:50]!r} is not a size, such as "512MiB" or "8GiB"')
    return nbytes
