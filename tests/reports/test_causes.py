"""Failures become causes, from the evidence alone, and every report opens with them."""

import json
import random
import xml.etree.ElementTree as ET

import msgspec
import pytest

from conftest import ROOT, Project
from gpuvet import journal
from gpuvet.reports import causes, opening
from gpuvet.reports.summary import Summary
from gpuvet.result import Damage, KnownDefect
from journals import result, write

SCAFFOLDING = ["cuCtxSetCurrent", "cuCtxSynchronize", "cuMemAlloc", "cuMemFree", "cuMemcpyDtoH", "cuMemsetD8"]
SUBJECTS = ["cuMemcpy2D", "cuMemsetD16", "cuMemcpyDtoD", "cuStreamWaitEvent", "cuMemAdvise", "cuGraphClone"]
TAIL = {"summary": "x: 2 of 8 elements differ", "damage": Damage(8, 4, 6, 7, [2], "xx")}
SIZES = (1, 64, 4096)


def suite(target="gpu"):
    """A check for each subject and for the scaffolding, and thirty that launch."""
    checks = {f"own/check{n}": ([name], [name]) for n, name in enumerate([*SUBJECTS, *SCAFFOLDING, "cuLaunchKernel"])}
    checks |= {f"own/app{n}": (["cuLaunchKernel"], []) for n in range(30)}
    return [
        result(f"{check}[n={n}]", target=target, functions=[*SCAFFOLDING, *calls], covers=covers)
        for check, (calls, covers) in checks.items()
        for n in SIZES
    ]


def spoil(results, function, when=lambda case: True, outcome="wrong", **how):
    how = {"outcome": outcome, "verdict": "new", **(how or TAIL)}
    hit = [function in each.functions and not each.failed and when(each.key.case) for each in results]
    return [msgspec.structs.replace(each, **how) if bad else each for each, bad in zip(results, hit, strict=True)]


def refuse(results, function, status, when=lambda case: True):
    return spoil(results, function, when, "error", failed_function=function, failed_status=status)


def first_suspects(results):
    return [cause.suspects[0] for cause in causes.find(results)]


def test_a_fault_in_scaffolding_is_one_cause_though_it_fails_other_functions_checks():
    (cause,) = causes.find(spoil(suite(), "cuMemcpyDtoH", details=["2 of the 2 still hold the host's poison"], **TAIL))
    assert cause.suspects[0] == "cuMemcpyDtoH" and len(cause.cases) == len(suite())


def test_unrelated_faults_stay_apart_though_all_share_the_scaffolding():
    results = suite()
    for function in ("cuLaunchKernel", *SUBJECTS[:4]):
        results = spoil(results, function)
    found = first_suspects(results)
    assert found[0] == "cuLaunchKernel" and sorted(found[1:]) == sorted(SUBJECTS[:4])


def test_all_that_calls_past_the_layer_is_one_cause_whatever_then_goes_wrong():
    leak = ["it called cuMemsetD16, which cuGetProcAddress finds past the layer, in /lib/libcuda.so.1"]
    results = spoil(spoil(suite(), "cuMemsetD16", details=leak, **TAIL), "cuGraphClone", outcome="crash", details=leak)
    (cause,) = causes.find(results)
    assert (cause.title, cause.suspects) == ("Calls leak past the layer, to /lib/libcuda.so.1", ["cuGetProcAddress"])


def test_a_cause_says_what_its_cases_share_and_which_is_simplest():
    (cause,) = causes.find(spoil(suite(), "cuLaunchKernel", lambda case: "n=1]" not in case))
    assert cause.title == "Wrong data after cuLaunchKernel: the end of the buffer is wrong"
    assert cause.simplest.key.case == "own/check12[n=64]"
    assert (
        cause.evidence[0] == "all 62 call cuLaunchKernel, as do 31 of the 67 that pass; of its own checks, 2 of 3 fail"
    )
    assert "own/app0 fails from n=64, and passes up to 1" in cause.evidence


def test_the_call_that_brings_word_of_a_device_fault_is_not_blamed():
    told = {"failed_function": "cuCtxSynchronize", "failed_status": "CUDA_ERROR_ILLEGAL_ADDRESS"}
    (cause,) = causes.find(spoil(suite(), "cuLaunchKernel", outcome="error", **told))
    assert cause.title == "The device faults with CUDA_ERROR_ILLEGAL_ADDRESS after cuLaunchKernel"


def test_what_only_a_new_process_calls_is_not_blamed():
    results = spoil(suite(), "cuLaunchKernel", lambda case: "n=1]" not in case)
    for each in results:
        each.functions += ["cuInit", "cuModuleLoadData"] if each.failed else []
    assert first_suspects(results) == ["cuLaunchKernel"]


def test_one_status_from_many_looked_up_functions_is_one_cause_and_a_bad_lookup_another():
    results = suite()
    for each in results:
        each.functions += ["cuGetProcAddress"] if "n=64" in each.key.case else []
    for function in SUBJECTS:
        results = refuse(results, function, "CUDA_ERROR_NOT_INITIALIZED", lambda case: "n=64" in case)
    results = refuse(results, "cuGetProcAddress", "CUDA_SUCCESS", lambda case: "app" in case)
    assert [(cause.title, len(cause.cases)) for cause in causes.find(results)] == [
        ("cuGetProcAddress succeeds with an output that makes no sense", 30),
        ("6 functions from cuGetProcAddress return CUDA_ERROR_NOT_INITIALIZED", 6),
    ]


def test_targets_and_rounds_add_results_and_no_causes():
    bad = [each for target in "ab" for each in spoil(suite(target), "cuMemcpy2D")]
    again = [msgspec.structs.replace(each, key=each.key._replace(round=2)) for each in bad]
    other = spoil(spoil(suite("c"), "cuMemcpy2D"), "cuMemsetD16", lambda case: "n=1]" not in case)
    first, second = causes.find([*bad, *again, *other, *suite("sound")])
    assert (first.suspects, len(first.cases), len(first.results)) == (["cuMemcpy2D"], 3, 15)
    assert (sorted(first.targets), second.targets) == (["a", "b", "c"], ["c"])


def test_only_news_of_the_driver_is_blamed_on_it():
    defect = {"defects": [KnownDefect("neg-max", "")], **TAIL}
    results = [
        result("bringup/ladder.load", "error", failed_function="cuModuleLoadData", failed_status="missing"),
        result("a/held", "blocked", summary="bringup/ladder.load ended as error: it is missing"),
        result("a/listed", "wrong", verdict="known", baseline="wrong", **TAIL),
        result("a/excused", "wrong", verdict="known", excused=True, **defect),
        result("a/strict", "wrong", **defect),
        result("a/compiled", "wrong", toolchain="NVRTC 13.0", **TAIL),
        result("a/ours", "broken", summary="the program raised KeyError: 7"),
        result("a/never", "unfinished"),
    ]
    assert [(cause.kind, cause.cases, cause.suspects, cause.blocked) for cause in causes.find(results)] == [
        ("driver", ["bringup/ladder.load"], ["cuModuleLoadData"], 1),
        ("known defect", ["a/strict"], [], 0),
        ("suspect toolchain", ["a/compiled"], [], 0),
        ("broken", ["a/ours"], [], 0),
    ]


def test_whatever_fails_is_in_exactly_one_cause():
    chance = random.Random(1)
    for _ in range(20):
        results = suite()[:40]
        for each in chance.sample(results, 12):
            each.outcome, each.verdict = chance.choice(["wrong", "error", "crash", "hang", "lost"]), "new"
            each.functions = chance.sample(each.functions, chance.choice([0, 1, 5]))
            each.failed_function = chance.choice(["", "cuMemFree", "exit"])
            each.failed_status = chance.choice(["", "missing", "CUDA_ERROR_LAUNCH_FAILED", "CUDA_SUCCESS"])
        found = causes.find(results)
        assert sorted(r.key for cause in found for r in cause.results) == sorted(r.key for r in results if r.failed)
        assert all(cause.title for cause in found)


def test_the_first_releases_journal_gets_a_cause():
    (cause,) = Summary([journal.read(ROOT / "tests/data/format1")]).causes
    assert cause.suspects[0] == "cuLaunchKernel" and len(cause.cases) == 2


def test_many_failures_fold_and_can_be_unfolded(tmp_path):
    summary = Summary([write(tmp_path / "run", spoil(spoil(suite(), "cuLaunchKernel"), "cuMemcpy2D"))])
    assert len(list(opening.lines(summary))) < 25
    whole = "\n".join(opening.lines(summary, whole=True))
    assert all(each.key.case in whole for each in summary.results if each.failed)


@pytest.mark.slow
def test_every_report_of_a_real_run_opens_with_its_cause(project):
    done = project.run("p2/shapes", "p2/streams", "p2/seq5", "--inject=grid-loses-last-block", "--junitxml=own.xml")
    failed = [case for case, outcome in done.outcomes.items() if outcome == "wrong"]
    heading = "cause 1: Wrong data after cuLaunchKernel"
    assert len(failed) > 15 and done.text.count("last driver calls:") == 1 and "cause 2" not in done.text
    assert done.text.index(heading) < done.text.index("last driver calls:") and f"{len(failed)} failed" in done.text
    report = project.gpuvet("report", done.folder, "--json=out.json", "--junit=again.xml", "--failures")
    assert heading in report.text and report.text.count("last driver calls:") == len(failed)
    written = json.loads((project.path / "out.json").read_text())
    (cause,) = written["causes"]
    assert cause["suspects"][0] == "cuLaunchKernel" and sorted(cause["cases"]) == sorted(failed)
    assert (written["format"], written["status"], written["functions"]["software"]["cuMemAlloc"]) == (1, 1, "works")
    for name in ("own.xml", "again.xml"):
        texts = [failure.text for failure in ET.parse(project.path / name).iter("failure")]
        assert len(texts) == len(failed) and all(text.startswith(heading) for text in texts)


def test_a_failed_report_leaves_no_stale_json_and_spares_a_journal(tmp_path):
    project, run = Project(tmp_path), write(tmp_path / "run", [result("a")])
    assert project.gpuvet("report", "run", "--json=out.json").status == 0
    assert json.loads((tmp_path / "out.json").read_text())["causes"] == []
    assert project.gpuvet("report", "nowhere", "--json=out.json").status == 4
    assert list(json.loads((tmp_path / "out.json").read_text())) == ["format", "error"]
    assert project.gpuvet("report", "--json", "run/journal.jsonl").status == 4
    assert journal.read(run.folder).results()


def test_a_general_error_is_one_cause_whichever_functions_each_target_met_it_in():
    results = []
    for target, functions in (("a", SUBJECTS[:4]), ("b", SUBJECTS[3:])):
        own = suite(target)
        for function in functions:
            own = refuse(own, function, "CUDA_ERROR_NOT_SUPPORTED")
        results += own
    (cause,) = causes.find(results)
    assert cause.targets == ["a", "b"] and "CUDA_ERROR_NOT_SUPPORTED" in cause.title
