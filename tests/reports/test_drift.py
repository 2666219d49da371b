"""What is kept of a long soak, and what counts as drift."""

import json
import random
import tracemalloc
import xml.etree.ElementTree as ET

import pytest

from gpuvet import journal
from gpuvet.reports import as_json, html, junit
from gpuvet.reports.compare import Comparison
from gpuvet.reports.summary import Summary
from gpuvet.result import Metric
from gpuvet.soak import FREE_MEMORY
from journals import result, soaked, timed


def free(mib):
    return result(FREE_MEMORY, metrics={"free": Metric(mib, "MiB", mib, mib, 1)})


def drift_of(folder, rounds, reading):
    run = soaked(folder, rounds, lambda round: [free(reading(round)), result("a/b")])
    return Summary([run]).soaks[0].free.move


@pytest.mark.parametrize("rounds", [12, 100, 3000])
def test_a_small_leak_shows_and_noise_does_not(tmp_path, rounds):
    dice = random.Random(rounds)
    calm = {
        "steady": lambda round: 80_000,
        "jitter": lambda round: 80_000 + 2 * dice.randint(-3, 3),
        "neighbour": lambda round: 80_000 - 500 * (dice.random() < 0.3),
        "warming": lambda round: 80_000 - 30 * (round > 1),
    }
    for trial in range(5):
        for name, reading in calm.items():
            assert drift_of(tmp_path / f"{name}{trial}", rounds, reading) is None, name
    move = drift_of(tmp_path / "leak", rounds, lambda round: 80_000 - 4 * round + dice.choice([0, 2]))
    assert move.kind == "slide" and move.per_round == pytest.approx(-4, rel=0.15)


def test_a_leak_shows_though_a_restart_gives_the_memory_back(tmp_path):
    assert drift_of(tmp_path, 100, lambda round: 80_000 - 2 * (round % 25)).per_round == -2


def test_a_metric_that_steps_or_slides_is_named(tmp_path):
    dice = random.Random(1)

    def one(round):
        values = {"p/step": 10 + 5 * (round > 600), "p/slide": 10 + round / 200, "p/calm": 10}
        return [timed(value * dice.gauss(1, 0.05), case=case) for case, value in values.items()]

    summary = Summary([soaked(tmp_path, 1000, one)])
    moves = {each["case"]: each["drift"] for each in json.loads(as_json.render(summary))["soaks"][0]["metrics"]}
    assert (moves["p/calm"], moves["p/slide"]["kind"]) == (None, "slide")
    assert moves["p/step"]["at"] == pytest.approx(600, abs=20)
    assert "no drift in 1 metric" in "".join(summary.lines()) and summary.status() == 0
    told = {each.get("name"): each.get("value") for each in ET.fromstring(junit.render(summary)).iter("property")}
    assert told["soak"] == "16m40s of 16m40s, 1,000 rounds, 3,000 results"
    assert told["drift p/step speed"].startswith("stepped up") and "drift p/calm speed" not in told
    assert summary.results[1].metrics["speed"].value == pytest.approx(12.5, rel=0.05)


@pytest.mark.parametrize("rounds", [8, 20, 60, 400])
def test_timings_that_warm_up_jump_or_meet_a_busy_spell_do_not_drift(tmp_path, rounds):
    dice = random.Random(rounds)
    calm = {
        "cold": lambda round: 1 + (round <= 3),
        "warming": lambda round: 1 + 0.6**round,
        "two_levels": lambda round: dice.choice([1, 1.5]),
        "busy_at_the_end": lambda round: 1 + (round > rounds - 4),
        "busy_midway": lambda round: 1 + (0.5 < round / rounds < 0.8),
    }
    cases = {f"p/{name}{trial}": value for name, value in calm.items() for trial in range(5)}

    def one(round):
        return [timed(value(round) * dice.gauss(1, 0.02), case=case) for case, value in cases.items()]

    [account] = Summary([soaked(tmp_path, rounds, one)]).soaks
    assert [each.name.case for each in account.metrics if each.move] == []
    assert list(account.remarks()) == [f"{'too few rounds to show' if rounds == 8 else 'no'} drift in 25 metrics"]


def test_a_longer_soak_takes_no_more_memory_to_report(tmp_path):
    def one(round):
        noisy = result("a/bad", "wrong", summary=f"{round} is off", notes=[f"note {round}"], logs={"out": "x" * 500})
        return [free(round), timed(round), noisy]

    peaks = []
    for rounds in (500, 5000):
        soaked(tmp_path / str(rounds), rounds, one)
        tracemalloc.start()
        summary = Summary([journal.read(tmp_path / str(rounds))])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0] and summary.verdict().startswith("FAIL: 5000 pass, 5000 wrong")
    assert len(junit.render(summary)) < 5000 and len(html.render(summary)) < 100_000


def test_a_case_that_never_ran_is_unfinished(tmp_path):
    run = soaked(tmp_path, 3, lambda round: [result("a/b")], also=["a/never"])
    assert [(each.key.case, each.outcome) for each in run.results() if each.red] == [("a/never", "unfinished")]


def test_soaks_are_compared_by_their_rates(tmp_path):
    a, b = (
        soaked(tmp_path / str(n), 100, lambda round, n=n: [result("a/b", "pass" if round % n else "wrong")])
        for n in (50, 2)
    )
    [(change, row)] = Comparison(a, b, [], None).pairs[0].changes()
    assert (change, *row) == ("regression", "a/b", "98 pass, 2 wrong", "50 pass, 50 wrong")


def test_known_defects_do_not_crowd_out_the_failures(tmp_path):
    each_round = [result("a/defect", "wrong", verdict="known", excused=True), result("a/b", "wrong", verdict="new")]
    lines = "\n".join(Summary([soaked(tmp_path, 3, lambda round: each_round)]).soaks[0].lines(1))
    assert "a/b wrong: 3 of 3 rounds" in lines and "a/defect" not in lines and "more failures" not in lines
