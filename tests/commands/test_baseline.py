"""A baseline excuses only what was seen, and reads as spreadsheets save it."""

import pytest

from gpuvet import baseline
from gpuvet.errors import UserError
from journals import result, write


@pytest.mark.parametrize(
    ("earlier", "seen", "written"),
    [
        ("x@b,wrong", "b:wrong", "x@b,wrong"),
        ("x@b,wrong", "b:hang", "x@b,hang"),
        ("x@a,wrong", "b:wrong", "x@a,wrong x@b,wrong"),
        ("x,wrong x@b,hang", "b:hang", "x,wrong x@b,hang"),
        ("x,wrong x@b,hang", "a:wrong", "x,wrong x@b,hang"),
        ("x,wrong x@b,hang", "a:crash", "x,wrong x@a,crash x@b,hang"),
        ("", "a:wrong b:blocked", "x@a,wrong"),
        ("", "a:wrong b:wrong", "x,wrong"),
        ("x,hang", "a:wrong", "x,wrong"),
        ("x,wrong", "a:pass b:wrong", "x@b,wrong"),
    ],
)
def test_what_failed_on_one_target_is_not_excused_on_another(earlier, seen, written):
    results = [result("x", pair[2:], target=pair[0]) for pair in seen.split()]
    assert (
        baseline.text(results, dict(line.split(",") for line in earlier.split())).split("\n")[1:-1] == written.split()
    )


@pytest.mark.parametrize(
    ("rounds", "status", "written"),
    [
        ("wrong " * 5, 1, "wrong"),
        ("hang wrong skip hang hang hang", 1, "hang"),
        ("wrong " * 4, 0, "flake"),
        ("wrong " * 9 + "pass", 0, "flake"),
    ],
)
def test_a_flake_that_fails_five_rounds_out_of_five_is_no_flake(project, rounds, status, written):
    results = [result("a/x", outcome, round=number) for number, outcome in enumerate(rounds.split(), 1)]
    for each in results:
        baseline.apply({"a/x": "flake"}, each)
    write(project.path / "run", results)
    assert project.gpuvet("report", "run", "--write-baseline=known.csv").status == status
    assert baseline.read(project.path / "known.csv") == {"a/x": written}


@pytest.mark.parametrize(
    "text",
    [
        "Outcome;Remarks;Id\nwrong;slow, and rare;a[n=1]\nhang;;b@t\n",
        '"# gpuvet baseline"," format 1"\n"a[n=1]","wrong"\n"b@t","hang"\n',
        "# gpuvet baseline; format 1\na[n=1];wrong\nb@t;hang\n",
        '"# gpuvet baseline, format 1"\t\na[n=1]\twrong\t\nb@t\thang\tsince May, see below\n',
        'sep=;\nID;Outcome;Remarks\n"a[n=1]";"wrong";"bug #12; ""new""\nc,crash"\n;;\nb@t;hang;a 5" disk\n',
        'id,outcome,why\na[n=1],\twrong # see,"this\n\tb@t ,hang,,later\n,,\n',
    ],
)
def test_semicolons_tabs_and_remarks(project, text):
    assert baseline.read(project.write("known.csv", text)) == {"a[n=1]": "wrong", "b@t": "hang"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;outcome;target\na;wrong;gb", "write id@target"),
        ("# gpuvet baseline; format 2", "needs a newer gpuvet"),
        ("id;why;outcome\na;wrong;", "line 2: '' cannot be baselined"),
    ],
)
def test_what_a_spreadsheet_cannot_slip_in(project, text, message):
    with pytest.raises(UserError, match=message):
        baseline.read(project.write("known.csv", text))
