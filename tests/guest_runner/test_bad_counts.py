"""A count of wrong values fails its case, wherever in the output it stands."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuvet.guest_runner.supervisor.bad_counts import BadCounts

LONG = b"x=1 " * 50_000
BAD = [
    b"RESULT a bad=3",
    b"\x1b[31mRESULT a bad=3\x1b[0m",
    b"....RESULT a bad=10",
    b"gpu0RESULT a n=1 bad=0.5",
    b"RES\x1b[01;31m\x1b[KULT a ba\x1b[md=\x1b(B7",
    b"RESULT a bad=0\rRESULT b bad=-1",
    b'{"log": "RESULT a bad=2"}',
    b"RESULT a bad=",
    b"RESULT a " + LONG + b"bad=1",
    LONG + b"RESULT a bad=1 " + LONG,
]
GOOD = [
    b"RESULT a bad=0",
    b"RESULT a bad=\x1b[32m0\x1b(B\x1b[m\r",
    b'{"log": "RESULT a bad=0"}',
    b"RESULT a not_bad=3 bad=0",
    b"bad=3 is no RESULT",
    b"RESULT a bad=0\nbad=3",
    b"RESULT " + b"a bad=0 " * 30_000,
]


@pytest.mark.parametrize(("line", "bad"), [(line, line in BAD) for line in BAD + GOOD], ids=range(len(BAD + GOOD)))
@settings(max_examples=15, derandomize=True, deadline=None)
@given(size=st.integers(1, 1 << 16))
def test_however_the_stream_is_cut(line, bad, size):
    stream, counts = b"noise\n" + line + b"\nnoise\n", BadCounts()
    size = max(size, len(stream) // 500)
    for at in range(0, len(stream), size):
        counts.feed(stream[at : at + size])
    assert bool(counts.found) == bad


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["1", "2"])
def test_in_the_middle_of_output_that_is_clipped_or_on_a_last_line_with_no_end(project, stream):
    scripts = {
        "middle": r"seq 20000; printf '\033[31m> RESULT a bad=3\n'; seq 20000",
        "unended": "printf 'so far: RESULT a bad=3'",
        "zero": "seq 20000; echo '> RESULT a bad=0'; seq 20000",
    }
    for name, script in scripts.items():
        project.write(name, f"#!/bin/sh\nexec >&{stream}\n{script}\n").chmod(0o755)
    project.write("gpuvet.toml", "\n".join(f'executables.{name}.path = "{name}"' for name in scripts))
    results = project.run("executables").results
    assert [result.outcome for result in results.values()] == ["wrong", "wrong", "pass"]
    assert results["executables/middle"].summary == "the program counted wrong values: RESULT a bad=3"


@pytest.mark.slow
def test_in_what_a_python_program_or_its_child_prints(project):
    project.program(
        "mine/child.py",
        """
        @program(oracle=lambda data, bad: [Expected("x", 1)], cases={"bad": [2, 0]})
        def run(gpu, data, bad):
            os.system(f"echo RESULT inner bad={bad}")
            yield 1
        """,
    )
    assert list(project.run("mine").outcomes.values()) == ["wrong", "pass"]
