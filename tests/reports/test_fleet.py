"""Groups and outliers among many targets."""

import json
import random

import pytest

from gpuvet.reports import as_json
from gpuvet.reports.summary import Summary
from gpuvet.result import PROBE
from journals import ODD_MACHINES, fleet, machine, result, timed


def named(*runs):
    return {each["target"]: each["why"] for each in json.loads(as_json.render(Summary(runs)))["outliers"]}


@pytest.mark.parametrize("count", [12, 200])
def test_six_odd_machines_are_named_in_a_screen_and_no_other(project, count):
    run = fleet(project.path / "run", count, ODD_MACHINES, noise=0.1)
    done = project.gpuvet("report", run.folder, "--json=report.json")
    report = json.loads((project.path / "report.json").read_text())
    why = {each["target"]: each["why"] for each in report["outliers"]}
    assert list(why) == [f"vm{number:03}" for number in ODD_MACHINES]
    assert why["vm002"] == "memory 40.0 GiB, not 80.0 GiB" and why["vm003"] == "multiprocessors 66, not 132"
    assert why["vm005"] == "gpu Other GPU, not Test GPU" and "times slower in perf/" in why["vm007"]
    assert why["vm008"] == "wrong, not pass, in a/sum"
    assert why["vm011"] == "the probe ended as broken: cannot reach HOST: no route"
    assert [len(group["targets"]) for group in report["groups"]] == [count - 6]
    assert done.status == 1 and len(done.text.splitlines()) < 30
    assert all(f"  {target}: {words[:100]}" in done.text for target, words in why.items())


@pytest.mark.parametrize("count", [3, 12, 200])
def test_noisy_timings_name_nobody(tmp_path, count):
    for seed in range(5):
        assert named(fleet(tmp_path / str(seed), count, noise=0.2, seed=seed)) == {}


def test_spikes_here_and_there_are_noise_and_a_machine_that_is_slow_throughout_is_not(tmp_path):
    dice = random.Random(1)
    spikes = {number: machine(**{dice.choice(["launch", "copy", "fma"]): 1 + number / 10}) for number in range(1, 21)}
    assert list(named(fleet(tmp_path, 100, spikes | {50: ODD_MACHINES[7]}))) == ["vm050"]


def test_a_noisy_latency_does_not_hide_a_slow_rate(tmp_path):
    busy = {number: machine(launch=1 + number / 30) for number in range(1, 51)}
    why = named(fleet(tmp_path, 200, busy | {87: machine(fma=2.5)}, noise=0.03))
    assert list(why) == ["vm087"] and "slower in perf/fma" in why["vm087"]


def test_one_slow_metric_counts_unless_some_of_its_samples_are_usual(tmp_path):
    busy = machine(more=[timed(25, case="perf/launch", spread=0.6)])
    why = named(fleet(tmp_path, 20, {4: machine(copy=2), 5: busy, 6: machine(copy=0.4)}))
    assert why == {"vm004": "2 times slower in perf/copy speed: 25 GB/s, not 50 GB/s"}


@pytest.mark.parametrize(("first", "second"), [(2, 2), (7, 3), (100, 100), (192, 8)])
def test_two_honest_models_are_two_groups(tmp_path, first, second):
    older = machine(gpu="Older GPU", gib=24, launch=3, copy=3, fma=3, more=[result("a/sum", "skip")])
    summary = Summary([fleet(tmp_path, first + second, dict.fromkeys(range(1, second + 1), older), noise=0.05)])
    assert sorted(len(group.targets) for group in summary.fleet.groups) == [second, first]
    assert summary.fleet.outliers == []


def test_a_machine_is_held_to_its_own_model(tmp_path):
    odd = {number: machine(gpu="Newer GPU", fma=0.4) for number in range(1, 10)}
    odd |= {10: machine(gpu="Newer GPU"), 11: machine(gpu="Newer GPU", fma=0.4, gib=40)}
    why = named(fleet(tmp_path, 40, odd))
    assert list(why) == ["vm010", "vm011"] and why["vm011"] == "memory 40.0 GiB, not 80.0 GiB"


def test_facts_that_differ_by_nature_name_nobody_and_a_rare_one_does(tmp_path):
    odd = {number: machine(gib=80 - number / 50, kernel=f"6.1.{number}") for number in range(1, 21)}
    odd[9] = machine(kernel="6.1.9", preload="/opt/layer.so")
    summary = Summary([fleet(tmp_path, 20, odd)])
    assert [(each.target, each.why) for each in summary.fleet.outliers] == [
        ("vm009", "LD_PRELOAD /opt/layer.so, not none")
    ]
    assert len(summary.fleet.groups) == 1


def test_a_dead_rack_takes_one_line_and_a_failure_that_all_share_makes_no_outlier(project):
    odd = dict.fromkeys(range(1, 101), ODD_MACHINES[8]) | dict.fromkeys(range(41, 61), ODD_MACHINES[11])
    text = project.gpuvet("report", fleet(project.path / "run", 100, odd).folder).text
    assert "20 outliers:\n  vm[041-060]: the probe ended as broken" in text and len(text.splitlines()) < 25
    assert "80 alike, vm[001-040,061-100]: Test GPU" in text and "80 wrong" in text


def test_runs_of_parts_of_a_fleet_merge_and_a_history_shows_its_last_night(tmp_path):
    parts = [fleet(tmp_path / str(first), 2, {5: ODD_MACHINES[2]}, first=first) for first in (1, 3, 5)]
    assert list(named(*parts)) == ["vm005"]
    nights = [fleet(tmp_path / f"n{day}", 6, {day: ODD_MACHINES[8]}, day=day) for day in (3, 1, 2)]
    assert list(named(*nights)) == ["vm003"]


@pytest.mark.parametrize(
    ("faults", "words"),
    [({"launch": 3, "copy": 3, "fma": 3}, "slower in perf/"), ({"more": [result("a/sum", "hang")]}, "hang, not pass")],
)
def test_a_driver_that_is_being_rolled_out_is_named_only_if_it_does_worse(tmp_path, faults, words):
    old, new = dict.fromkeys(range(21, 51), machine(release="580.1")), range(1, 21)
    assert named(fleet(tmp_path / "good", 50, old | dict.fromkeys(new, machine(release="590.2")), noise=0.03)) == {}
    run = fleet(tmp_path / "bad", 50, old | dict.fromkeys(new, machine(release="590.2", **faults)), noise=0.03)
    why = named(run)
    assert list(why) == [f"vm{number:03}" for number in new]
    assert all(words in each and each.endswith("release 590.2, not 580.1") for each in why.values())
    _, line = Summary([run]).fleet.outlier_lines()
    assert line.startswith("  vm[001-020]")


def test_those_that_fail_are_named_however_many_unless_the_baseline_knows(tmp_path):
    known = machine(more=[result("a/sum", "wrong", verdict="known", baseline="wrong")])
    assert list(named(fleet(tmp_path / "most", 3, {1: ODD_MACHINES[8], 3: ODD_MACHINES[8]}))) == ["vm001", "vm003"]
    assert named(fleet(tmp_path / "known", 10, {1: known})) == {}


def test_machines_that_lack_a_feature_are_not_alike_to_those_that_have_it(tmp_path):
    lacking = machine(features={"managed": False}, more=[result("a/sum", "skip")])
    most, few = Summary([fleet(tmp_path, 40, dict.fromkeys(range(1, 6), lacking))]).fleet.groups
    assert (len(most.targets), len(few.targets)) == (35, 5) and few.about.endswith("feature managed no, not yes")


def test_a_failed_probe_is_told_in_its_own_words_and_once_for_many_addresses(tmp_path):
    def refused(why):
        return machine(more=[result(PROBE, "wrong", summary=why), result("a/sum", "blocked")])

    odd = {number: refused(f"10.0.0.{number} is not as expected") for number in range(1, 6)}
    _, line = Summary([fleet(tmp_path, 12, odd)]).fleet.outlier_lines()
    assert line == "  vm[001-005], such as vm001: the probe ended as wrong: 10.0.0.1 is not as expected"
