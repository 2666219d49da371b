"""Hashes of what a run's results depend on, so that parts made from different inputs are not merged."""

from collections.abc import Sequence
from pathlib import Path

from gpuvet import config, oracles
from gpuvet.files import fingerprint
from gpuvet.suite import folders, sources
from gpuvet.suite.cases import Case, NativeCase
from gpuvet.suite.catalog import BUILT_IN
from gpuvet.suite.expectations import Expectations

_SOURCES = (".py", ".cu", ".cuh", ".h")


def hashes(cases: Sequence[Case], expected: Expectations | None) -> dict[str, str]:
    """Under the names that a message would give them."""
    found = {}
    for program, case in {case.program: case for case in cases}.items():
        if not program.path.is_relative_to(BUILT_IN):
            how = _how(case.executable) if isinstance(case, NativeCase) else ()
            found[program.id] = fingerprint(sources.digest(folders.files_of(case)), how)
        elif "the built-in programs" not in found:  # as one, since they share headers and oracles
            files = (file for root in (BUILT_IN, Path(oracles.__path__[0])) for file in root.rglob("*"))
            found["the built-in programs"] = sources.digest(file for file in files if file.suffix in _SOURCES)
    if expected:
        found["--expected"] = fingerprint(*filter(None, map(expected.lines, cases)))
    return found


def _how(entry: config.Executable) -> tuple[object, ...]:
    """The later keys count only where they are given, so that an earlier release's run can be resumed."""
    return entry.args, entry.skip_code, *filter(any, [[entry.argv, entry.env, entry.must_match, entry.must_not_match]])
