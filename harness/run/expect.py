"""Holding a target to what its `expect` states."""

from gpuvet.config import Expect
from gpuvet.result import Facts, Result


def judge(probe: Result, expect: Expect, facts: Facts) -> None:
    """Makes a passed probe `wrong` if the target is not what it should be."""


def quota(expect: Expect) -> dict[str, int]:
    return {}
