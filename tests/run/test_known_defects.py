"""Known defects, on a libcuda that has the symptom of one."""

import re
import xml.etree.ElementTree as ET

import pytest

import journals
import software_libcuda
from conftest import ROOT, need
from gpuvet import baseline, config
from gpuvet.oracles import known_defects
from gpuvet.oracles.known_defects import DEFECTS, Defect
from gpuvet.oracles.transcript import check_name
from gpuvet.reports.compare import Comparison
from gpuvet.reports.summary import Summary
from gpuvet.result import KnownDefect
from gpuvet.run.defects import unlisted
from gpuvet.suite.catalog import Catalog

CASE = "defects/compiler[chain=neg_max]"
WORDS = "known defect neg-max (not yet listed for an unnamed driver for CUDA"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    need("cc", "apt-get install gcc")
    return software_libcuda.build(tmp_path_factory.mktemp("libcuda"))


def target(project, library, **env):
    software_libcuda.configure(project, library, SOFTWARE_PATCH="miscompiler", **env)


def excused(case=CASE, **more):
    known = {"defects": [KnownDefect("neg-max", "drops a negation")], "excused": True, "verdict": "known"}
    return journals.result(case, "wrong", **known | more)


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect.name)
def test_each_row_names_a_check_whose_line_no_seed_changes_and_has_a_section(defect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = Catalog(config.load(None)).select([defect.case], "full")
    for symptom in defect.symptoms:
        rights = [
            {line for case in cases for line in case.expected(seed) if check_name(line) == check_name(symptom)}
            for seed in (1, 2)
        ]
        assert rights[0] and rights[0] == rights[1] and symptom not in rights[0]
    page = (ROOT / "docs/known-defects.md").read_text()
    assert f"\n## {defect.name}\n" in page or f"\n| {defect.name} | {defect.about} | `" in page


@pytest.mark.slow
def test_it_is_green_and_named_in_every_report(project, library):
    target(project, library, CUBINS="1")
    done = project.run(CASE, "--junitxml=run.xml", target="soft")
    assert done.status == 0 and WORDS in done.text and "PASS: 1 known defect; seed" in done.text
    report = project.gpuvet("report", done.folder, "--junit=a.xml", "--html=a.html", "--write-baseline=known.csv")
    assert report.status == 0 and WORDS in report.text and WORDS in (project.path / "a.html").read_text()
    for file in ("run.xml", "a.xml"):
        assert WORDS in ET.parse(project.path / file).find(".//skipped").get("message")
    assert baseline.read(project.path / "known.csv") == {}
    assert WORDS in project.gpuvet("compare", done.folder, done.folder).text
    assert project.gpuvet("run", f"--resume={done.folder}").status == 0
    assert "keeps its strict" in project.gpuvet("run", f"--resume={done.folder}", "--strict").text

    project.gpuvet("emit", "want", CASE, "--seed", done.run.begin.seed)
    log = done.folder / "soft.log"
    checked = project.gpuvet("check", log, "--expected=want")
    assert checked.status == 0 and "1 known defect" in checked.text
    log.write_text(log.read_text().replace("value=6", "value=7"))
    assert project.gpuvet("check", log, "--expected=want").status == 1


@pytest.mark.slow
def test_strict_makes_it_red(project, library):
    target(project, library, CUBINS="1")
    done = project.run(CASE, "--strict", target="soft")
    assert done.status == 1 and WORDS in done.text and "r: expected 13, got 6" in done.text
    assert "--strict" in done.results[CASE].reproduce and project.gpuvet("report", done.folder).status == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "outcome", "words"),
    [
        ({"CUBINS": "1", "NEG": "neg.s32"}, "pass", "PASS: 1 pass; seed"),
        ({"CUBINS": "1", "NEG": "not.b32"}, "wrong", "expected 13, got 12"),
        ({"CUBINS": "1", "THEN": "crash"}, "crash", "also showed the symptom of the known defect neg-max"),
        ({}, "wrong", "this one shows no sign of being it"),
    ],
    ids=["fixed", "another value", "a second fault", "another vendor"],
)
def test_nothing_else_is_excused(project, library, env, outcome, words):
    target(project, library, **env)
    done = project.run(CASE, target="soft")
    result = done.results[CASE]
    assert (result.outcome, result.defects, done.status) == (outcome, [], int(outcome != "pass")) and words in done.text


LISTED = """
from gpuvet.oracles import known_defects
known_defects.DEFECTS.append(known_defects.Defect("toy", "", "mine/toy", ["RESULT a bad=1 value=0"], [], []))

def oracle(data, then):
    yield from (Expected("a", 1), Expected("b", 2))

@program(oracle=oracle, cases={"then": ["right", "wrong", "stops", "overruns", "skips", "repeats"]})
def run(gpu, data, then):
    yield 0
    if then == "overruns":
        gpu.cu.cuMemsetD8(gpu.alloc(1).ptr + 4, 7, 1)
    if then == "skips":
        raise Skip("no more")
    if then != "stops":
        yield {"wrong": 3, "repeats": 0}.get(then, 2)
"""


@pytest.mark.slow
def test_a_symptom_hides_no_later_check_and_the_software_device_has_no_excuse(project, library):
    target(project, library, CUBINS="1")
    project.program("mine/toy.py", LISTED)
    results = project.run("mine", target="soft").results
    calm = [re.findall(r"then=(\w+)", case)[0] for case, result in results.items() if not result.red]
    assert calm == ["right", "skips"] and results["mine/toy[then=wrong]"].summary == "b: expected 2, got 3"
    assert all(result.red for result in project.run("mine").results.values())


def test_a_symptom_counts_only_in_its_own_case_and_place():
    (line,) = DEFECTS[0].symptoms
    right = line.replace("bad=1 value=6", "bad=0 value=13")
    assert known_defects.set_aside(CASE, [right], [line]) == ([right], DEFECTS[:1])
    assert known_defects.set_aside("mine/compiler[chain=neg_max]", [right], [line]) == ([line], [])
    assert known_defects.set_aside(CASE, ["RESULT other bad=0 value=1"], [line]) == ([line], [])


@pytest.mark.parametrize(
    ("release", "gpu", "words"),
    [
        ("580.178.04", "NVIDIA H100 80GB HBM3", ""),
        ("580.1780", "NVIDIA H100-4C", "driver 580.1780"),
        ("590.44.01", "NVIDIA B200", "driver 590.44.01 on NVIDIA B200"),
        ("", "NVIDIA H100", "an unnamed driver for CUDA 13.0"),
    ],
)
def test_what_the_list_lacks_is_named(release, gpu, words):
    assert unlisted(Defect("", "", "", [], ["580.178"], ["H100"]), journals.facts(release=release, gpu=gpu)) == words


@pytest.mark.parametrize(("listed", "red"), [("", False), ("wrong", False), ("flake", False), ("crash", True)])
def test_against_a_baseline(listed, red, tmp_path):
    rounds = [excused(round=round) for round in range(1, 7)]
    for result in rounds:
        baseline.apply({CASE: listed}, result)
    assert Summary([journals.write(tmp_path, rounds)]).status() == int(red)
    assert f"{CASE},wrong" not in baseline.text(rounds, {CASE: listed})


def test_compare_tells_it_from_another_wrong_value_and_strict_shards_do_not_mix(tmp_path):
    a = journals.write(tmp_path / "a", [excused()], shard="1/2")
    b = journals.write(tmp_path / "b", [journals.result(CASE, "wrong")], shard="2/2", strict=True)
    assert Comparison(a, b).pairs[0].changed == [(CASE, "known defect", "wrong")]
    assert any("different --strict options" in line for line in Summary([a, b]).lines())
