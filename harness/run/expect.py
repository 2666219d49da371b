"""Holding a target to what its `expect` states."""

from collections.abc import Iterator

from gpuvet.result import Facts, Result, printable
from gpuvet.stated import Expect, words


def judge(probe: Result, expect: Expect, facts: Facts) -> None:
    """Makes a passed probe `wrong` if the target is not what it should be."""
    if found := list(_mismatches(expect, facts)):
        probe.outcome, probe.summary = "wrong", printable(f"the target is not as expected: {'; '.join(found)}")


def quota(expect: Expect) -> dict[str, int]:
    """The fields of a Quota, or none if the target does not state its memory."""
    return stated._asdict() if (stated := expect.quota()) else {}


def _mismatches(expect: Expect, facts: Facts) -> Iterator[str]:
    if expect.gpu and f" {words(expect.gpu)} " not in f" {words(facts.gpu)} ":  # an A100 is no A10
        yield f'the GPU is "{facts.gpu}", not "{expect.gpu}"'
    if (stated := expect.quota()) and (fault := stated.misreported(facts.memory)):
        yield f"it reports {fault}"
    count = facts.attributes.get("MULTIPROCESSOR_COUNT", 0)
    if expect.multiprocessors and count != expect.multiprocessors:
        yield f"it has {count} multiprocessors, not {expect.multiprocessors}"
    cuda, release = expect.versions()
    if cuda and not _begins(facts.cuda, cuda):
        yield f"the driver is for CUDA {facts.cuda}, not {cuda}"
    if release and not facts.release:
        yield f'the driver does not show its release, so it may not be {release} (its CUDA version is "{facts.cuda}")'
    elif release and not _begins(facts.release, release):
        yield f"the driver is {facts.release}, not {release}"


def _begins(version: str, start: str) -> bool:
    whole, first = ([part.lstrip("0") for part in text.split(".")] for text in (version, start))
    return whole[: len(first)] == first
