"""Holding a target to its `expect`, and what a config may say there and of its neighbour."""

import pytest

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.result import PROBE, Facts, Key, Result
from gpuvet.run import expect
from gpuvet.stated import Expect
from gpuvet.suite import catalog

H100 = Facts(
    gpu="NVIDIA H100 80GB HBM3",
    memory=81090 << 20,
    driver=13000,
    release="580.178.04",
    attributes={"MULTIPROCESSOR_COUNT": 132},
)
TARGET = '[targets.a]\nkind = "local"\ndevice = "software"\n'


def judged(facts=H100, **stated):
    expect.judge(probe := Result(Key("a", PROBE), "pass"), Expect(**stated), facts)
    return probe


@pytest.mark.parametrize(
    "stated",
    [
        {},
        {"gpu": "H100", "memory": "80GiB", "multiprocessors": 132, "driver": "580"},
        {"gpu": "nvidia h100-80gb", "memory": " 80 gb", "driver": "580.178.4"},
        {"memory": "81090M", "margin": "0", "driver": "CUDA 13.0"},
    ],
)
def test_a_target_that_is_as_stated_passes(stated):
    assert judged(**stated).outcome == "pass"


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"gpu": "H10"}, 'the GPU is "NVIDIA H100 80GB HBM3", not "H10"'),
        ({"memory": "79GiB"}, "81090 MiB of memory, which is more than the 80896 MiB stated"),
        ({"memory": "94GiB"}, "less than the 96256 MiB stated"),
        ({"memory": "80GiB", "margin": "512MiB"}, "less expect.margin, 512 MiB"),
        ({"multiprocessors": 66}, "132 multiprocessors, not 66"),
        ({"driver": "580.17"}, "the driver is 580.178.04, not 580.17"),
        ({"driver": "12"}, "for CUDA 13.0, not 12"),
    ],
)
def test_each_mismatch_is_wrong(stated, words):
    probe = judged(**stated)
    assert probe.outcome == "wrong" and words in probe.summary


def test_a_release_that_cannot_be_seen_is_no_match():
    assert judged(Facts(driver=13000), driver="580").outcome == "wrong"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('expect.memory = "lots"', "memory = 'lots' is not a size"),
        ('expect.memory = ""', "is not a size"),
        ('expect.memory = "-8GiB"', "is not a size"),
        ('expect.memory = "8192"', "give its unit"),
        ("expect.memory = 8", "expect.memory"),
        ('expect.margin = "1GiB"', "memory, which is not stated"),
        ('expect = { memory = "8GiB", margin = "5%" }', "margin = '5%' is not a size"),
        ('expect = { memory = "8GiB", margin = "512" }', "give its unit"),
        ('expect = { memory = "8GiB", margin = "5GiB" }', "more than half"),
        ('expect.gpu = "*"', "no word of a name"),
        ('expect.driver = ">=580"', "neither a release"),
        ('expect.memroy = "8GiB"', "memroy"),
        ('neighbour = "a"', "the neighbour of a: it is the target itself"),
        ('neighbour = "b"', "the neighbour of a: unknown target 'b'"),
        ('neighbour = "b"\n[targets.b]\nkind = "local"\ndevice = "all"', "such as b:0"),
    ],
)
def test_a_config_that_makes_no_sense_is_refused_as_it_is_read(project, line, words):
    with pytest.raises(UserError) as raised:
        config.load(project.write("gpuvet.toml", TARGET + line))
    assert words in str(raised.value) and "gpuvet.toml" in str(raised.value)


def test_a_mismatch_is_red_and_the_cases_still_run(project):
    project.write("gpuvet.toml", TARGET + 'expect = { gpu = "H100", multiprocessors = 132 }')
    done = project.run("bringup/ladder.init", target="a")
    assert done.status == 1 and done.results["bringup/ladder.init"].outcome == "pass"
    assert 'not "H100"; it has 2 multiprocessors, not 132' in done.text


@pytest.mark.parametrize(
    ("lines", "args", "why"),
    [
        ("", [], "states no expect.memory"),
        ('shared = true\nexpect.memory = "1GiB"', [], "shared = true"),
        ('expect.memory = "1GiB"', ["--memory=1GiB"], "--memory allows 1024 MiB"),
    ],
)
def test_the_quota_is_not_filled_without_leave(project, lines, args, why):
    project.write("gpuvet.toml", TARGET + lines)
    results = project.run("quota/memory.given", "quota/memory.refused[kind=pool]", *args, target="a").results
    assert [result.outcome == "skip" and why in result.summary for result in results.values()] == [True, True]


def test_tenants_run_only_when_named(tmp_path):
    def areas(*args):
        cases = catalog.Catalog(config.Config(tmp_path / "gpuvet.toml")).select(args, "full")
        return {case.id.partition("/")[0] for case in cases}

    assert areas("tenants") == {"tenants"} and areas() & {"tenants", "quota", "support"} == {"quota"}
