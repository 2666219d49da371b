"""What `gpuvet selftest` counts as a catch, on small suites whose gaps are known."""

import pytest

from gpuvet.guest_runner.faults import FAULTS

ODD_TAIL = "upload-drops-odd-tail"
ROUND_TRIP = """
def oracle(data):
    yield Expected("arrived", {expected})

@program(oracle=oracle)
def run(gpu, data):
    back = gpu.download(gpu.upload(np.ones({size}, np.uint8)))
    yield {check}
"""


def round_trip(size=7, check="bool((back == 1).all())", expected=True):
    return ROUND_TRIP.format(size=size, check=check, expected=expected)


def test_a_catch_names_its_case_and_what_cannot_fire_is_listed(prove):
    proven, text = prove([ODD_TAIL, "graph-update-lost", "primary-reset-ignored"], a=round_trip(), b=round_trip(9))
    assert proven and "SOFTWARE DEVICE" in text
    assert f"{ODD_TAIL} by suite/a" in text and f"{ODD_TAIL} by suite/b" in text
    assert "not applicable graph-update-lost: needs graphs" in text
    assert "1 of 1 faults caught; 2 not applicable; every program that ran caught one" in text


@pytest.mark.parametrize(
    ("program", "why"),
    [
        (round_trip(size=8), "never fired"),
        (round_trip(check="True"), "fired unnoticed in 1 of 1 tries"),
        (round_trip(check="{1: True}[back[-1]]"), "no catch: suite/a broken: the program raised KeyError"),
    ],
    ids=["unreached", "unchecked", "exception"],
)
def test_a_survivor_fails_it(prove, program, why):
    proven, text = prove([ODD_TAIL], a=program)
    assert not proven and f"SURVIVED {ODD_TAIL}" in text and why in text


def test_an_alarm_fails_it_and_is_no_catch(prove):
    proven, text = prove([ODD_TAIL], a=round_trip(expected=False), b=round_trip())
    assert not proven and "ALARM suite/a wrong" in text
    assert "1 of 1 faults caught" in text and "by suite/a" not in text


def test_a_program_that_catches_nothing_fails_it(prove):
    proven, text = prove([ODD_TAIL], a=round_trip(), b=round_trip(check="True"))
    assert not proven and "1 of 1 faults caught" in text and "CAUGHT NOTHING suite/b" in text


def test_nothing_applicable_is_not_a_pass(prove):
    assert not prove(["graph-update-lost"], a=round_trip())[0]


def test_the_nth_call_is_counted_over_a_whole_process(prove):
    uploads = """
    def oracle(data, part):
        yield Expected("arrived", 400)

    @program(oracle=oracle, cases={"part": [1, 2, 3]})
    def run(gpu, data, part):
        out, one = gpu.alloc(400), np.ones(1, np.uint32)
        for index in range(400):
            gpu.cu.cuMemcpyHtoDAsync(out[index:], one, 4, 0)
        yield int((gpu.download(out) == 1).sum())
    """
    proven, text = prove(["upload-async-1024th-lost"], a=uploads)
    assert proven and "by suite/a[part=3]" in text


@pytest.mark.slow
def test_a_stall_is_caught_as_a_hang_that_names_the_call(prove):
    text = prove(["teardown-stalls"], a=round_trip())[1]
    assert "hang: after the last result, cuDevicePrimaryCtxRelease(dev=0) did not return in 3 s" in text


def test_the_list_has_one_fault_a_line_with_its_name_first(project):
    done = project.gpuvet("selftest", "--list")
    assert done.status == 0 and [line.split()[0] for line in done.text.splitlines()] == list(FAULTS)


@pytest.mark.parametrize(
    ("args", "message"),
    [([], "needs --target"), (["--target=software", "upload-drops-tail"], f"did you mean {ODD_TAIL}?")],
)
def test_bad_arguments_are_explained(project, args, message):
    done = project.gpuvet("selftest", *args)
    assert done.status == 4 and message in done.text
