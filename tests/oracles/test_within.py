"""Results with a tolerance: the rule, the lines that carry them, and a user's program from run to saved log."""

import numpy as np
import pytest

from gpuvet import Expected, Within
from gpuvet.oracles import transcript, within

INF, NAN = np.inf, np.nan


def verdict(tolerance, actual):
    """None if it is right. By way of the lines, as in a run."""
    expected = Expected("y", tolerance, n=1)
    wanted, lines, mismatch = within.judge(expected.line().split("\n"), expected.observe(actual)[0].split("\n"))
    assert (wanted == lines) == (mismatch is None)
    return mismatch


@pytest.mark.parametrize(
    ("reference", "actual", "bounds", "right"),
    [
        (100, 101, {"rtol": 0.01}, True),
        (100, 101.01, {"rtol": 0.01}, False),
        (100, 98.5, {"rtol": 0.01, "atol": 0.5}, True),
        (0, 1e-30, {"rtol": 1}, False),
        (0, -0.0, {"ulps": 0}, True),
        (1e-45, -1e-45, {"ulps": 2}, True),
        (1, -1, {"ulps": 1000}, False),
        (1, 1.5, {"ulps": 1, "atol": 0.5}, True),
        (NAN, -NAN, {"ulps": 0}, True),
        (NAN, 1, {"atol": 1e300, "ulps": 1e30}, False),
        (1, NAN, {"atol": 1e300, "ulps": 1e30}, False),
        (INF, INF, {"rtol": 0}, True),
        (INF, -INF, {"rtol": 1}, False),
        (INF, 3.4028235e38, {"rtol": 1, "ulps": 5}, False),
        (3.4028234e38, INF, {"rtol": 1, "ulps": 5}, False),
        (1e39, INF, {"ulps": 1}, True),
    ],
)
def test_the_rule(reference, actual, bounds, right):
    assert (verdict(Within([reference], **bounds), np.float32([actual])) is None) == right


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("towards", [-INF, INF])
def test_ulps_are_steps_of_the_results_type(dtype, towards):
    reference = np.array([1, -2, 0.1, 1000.3])
    actual = reference.astype(dtype)
    for steps in range(4):
        mismatch = verdict(Within(reference, ulps=2), actual)
        assert (mismatch.count if mismatch else 0) == (4 if steps > 2 else 0)
        actual = np.nextafter(actual, dtype(towards))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("byte", [0, 0xCD, 0xEB])
def test_doing_nothing_fails_however_wide_the_tolerance(dtype, byte):
    untouched = np.full(64, byte, np.uint8).view(dtype)
    assert "did nothing" in verdict(Within(np.ones(untouched.size), atol=1e308), untouched).summary
    assert verdict(Within(untouched, atol=1), untouched) is None


def test_wrong_elements_are_shown_as_exact_ones_are():
    actual = np.ones(6, np.float32)
    actual[4] = 1.5
    mismatch = verdict(Within(np.ones((2, 3)), rtol=1e-5), actual)
    assert mismatch.summary == "y: 1 of 6 elements differ by more than rtol=1e-05" and mismatch.damage.first == 4
    assert mismatch.details == ["[1, 1] expected 1.0 (0x3ff0000000000000), actual 1.5 (0x3fc00000)"]
    assert verdict(Within(np.ones(6), ulps=1), actual[:0]).summary == "y: expected 6 elements, got 0"


@pytest.mark.parametrize("bounds", [{}, {"rtol": -1}, {"atol": NAN}, {"ulps": INF}, {"rtol": "1"}, {"atol": [1, 2]}])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="Within"):
        Within([1.0], **bounds)


def test_a_label_that_looks_like_a_tolerance_points_to_within():
    expected = Expected("y", np.ones(2), rtol=1e-5)
    assert "Within" in transcript.first_difference([expected.line()], [expected.observe(np.zeros(2))[0]])[1][-1]


def test_values_from_another_program_are_noise():
    (frame,) = transcript.read_log(["RESULT a bad=0", "VALUES (1, 2)"])
    assert frame.lines == ["RESULT a bad=0"]


PROGRAM = """
from gpuvet import Within

def oracle(data, how, n):
    reference = np.exp(data.floats("x", n, 8).astype(np.float64))
    if "ON_TARGET" in os.environ:  # so that this side's own verdict would be the opposite
        reference *= 1.001
    yield Expected("y", Within(reference, rtol=1e-5), n=n)
    yield Expected("after", 1)

@program(oracle=oracle, cases={"how": ["close", "far", "idle"], "n": [3000]})
@program(oracle=oracle, cases={"how": ["close"], "n": [1 << 22, (1 << 22) + 1]}, level="full")
def run(gpu, data, how, n):
    y = np.exp(data.floats("x", n, 8)) * np.float32(1.001 if how == "far" else 1.000001)
    yield gpu.download(gpu.alloc(n, np.float32) if how == "idle" else gpu.upload(y))
    yield 1
"""


@pytest.fixture
def soft(project):
    project.program("mine/exp.py", PROGRAM)
    project.write("gpuvet.toml", '[targets.soft]\nkind = "local"\ndevice = "software"\nenv = { ON_TARGET = "1" }')
    return project


@pytest.mark.slow
def test_the_host_judges_in_a_run_by_emitted_files_and_in_a_log(soft):
    assert soft.gpuvet("emit", "want", "mine", "--seed=3").status == 0
    file = soft.path / "want/mine/exp.expected"
    assert file.read_text().startswith("# gpuvet expectations, format 2")
    for args in ("--seed=3", "--expected=want"):
        done = soft.run("mine", args, target="soft")
        close, far, idle = done.results.values()
        assert (close.outcome, far.outcome, idle.outcome) == ("pass", "wrong", "wrong") and len(close.lines) == 2
        assert far.failed_check == "y n=3000" and far.damage.elements == 3000 and "nothing wrote them" in done.text
    log = done.folder / "soft.log"
    lines = log.read_text().splitlines()
    for damaged, passes in ((lines, 1), (lines[:3] + lines[4:], 0), ([f"[ 1.5] {line}\r\nnoise" for line in lines], 1)):
        log.write_text("\n".join(damaged))
        checked = soft.gpuvet("check", log, "--expected=want")
        assert f"FAIL: {passes} pass, {3 - passes} fail" in checked.text and "by more than rtol=1e-05" in checked.text
    file.write_text(file.read_text().replace("VALUES ", "VALUES AAAA", 1))
    refused = soft.gpuvet("check", log, "--expected=want")
    assert refused.status == 4 and "VALUES lines are damaged" in refused.text


@pytest.mark.slow
def test_the_limit_on_size(soft):
    fits, too_many = (f"mine/exp[how=close-n={n}]" for n in (1 << 22, (1 << 22) + 1))
    done = soft.run("mine/exp.py", fits, too_many, target="soft")
    assert done.outcomes == {fits: "pass", too_many: "broken"} and "1 to 4194304 elements" in done.text
