"""No leak check passes on a driver whose free memory never moves."""

import pytest

from gpuvet import Data, config
from gpuvet.suite.cases import PythonCase
from gpuvet.suite.catalog import BUILT_IN, Catalog

VERDICTS = ("leak", "misaccounted")


def leak_checks():
    """The cases, below the full level, of programs that read free memory and whose oracles expect no leak."""
    for case in Catalog(config.load(None)).at(BUILT_IN):
        if not isinstance(case, PythonCase) or case.spec.level == "full" or not reads_free_memory(case.program.path):
            continue
        if any(expected.name in VERDICTS for expected in case.spec.oracle(Data(0, case.id), **case.params)):
            yield case.id


def reads_free_memory(path):
    return any(word in path.read_text() for word in ("support.leaks", "cuMemGetInfo"))


@pytest.mark.slow
def test_a_leak_check_that_passes_on_a_sound_driver_does_not_when_free_memory_is_constant(project):
    ids = list(leak_checks())
    passed = [case for case, outcome in project.run(*ids).outcomes.items() if outcome == "pass" and case in ids]
    assert {case.partition("/")[0] for case in passed} >= {"p2", "memory", "lifecycle"}
    results = project.run(*passed, "--inject=free-memory-is-constant").results
    for result in map(results.get, passed):
        assert result.outcome == "wrong" or (result.outcome == "skip" and "not checked" in result.summary), result
