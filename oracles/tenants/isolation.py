from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.errors.faults import codes
from gpuvet.oracles.results import Expected, digest
from gpuvet.oracles.tenants.work import job

ENDINGS = {"exit": "exited with status 0", "kill": "was killed by SIGKILL"}


def _unharmed(data: Data, when: str) -> Iterator[Expected]:
    yield Expected("results", job(data, "target"), when=when)
    yield Expected("kept_memory", "intact", when=when)


def ended(data: Data, by: str) -> Iterator[Expected]:
    yield from _unharmed(data, "before")
    yield Expected("neighbour_ended", ENDINGS[by])
    yield from _unharmed(data, "after_its_end")


def fault(data: Data, kind: str) -> Iterator[Expected]:
    yield from _unharmed(data, "before")
    yield Expected("neighbours_fault", codes(kind))
    yield from _unharmed(data, "after_its_fault")
    yield Expected("neighbour_ended", ENDINGS["exit"])
    yield from _unharmed(data, "after_its_end")


def exhausted(data: Data) -> Iterator[Expected]:
    yield from _unharmed(data, "before")
    yield from _unharmed(data, "while_it_has_none_left")


def busy(data: Data) -> Iterator[Expected]:
    yield Expected("target_starved", "none")
    yield Expected("neighbour_starved", "none")
    yield Expected("results", job(data, "target"))
    yield Expected("neighbours_results", digest(job(data, "neighbour")))
