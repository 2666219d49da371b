"""Files that users have stored must open whole in every later release. Never rewrite these; add a folder."""

from conftest import ROOT
from gpuvet import baseline, journal
from gpuvet.suite import expectations, sequences

FORMAT_1 = ROOT / "tests/data/format1"


def test_a_journal():
    run = journal.read(FORMAT_1)
    results = {result.key.case: result for result in run.results()}
    assert run.ended and run.begin.seed == 1 and run.facts["software"].capability == 75
    assert results["p2/seq5[n=1]"].outcome == "pass" and len(results["p2/seq5[n=1]"].lines) == 6
    wrong = results["p2/seq5[n=4097]"]
    assert (wrong.outcome, wrong.verdict, wrong.damage.first) == ("wrong", "new", 4096)
    assert wrong.calls and wrong.reproduce.startswith("gpuvet run")
    assert results["p2/fma_bench.throughput"].metrics["fma_fp32"].unit == "TFLOP/s"


def test_a_baseline():
    assert baseline.read(FORMAT_1 / "known.csv")["p2/seq5[n=4097]"] == "wrong"


def test_expectations():
    (frame,) = expectations.read_file(FORMAT_1 / "seq5.expected")
    assert (frame.id, frame.seed, len(frame.lines)) == ("p2/seq5[n=1]", 1, 6)


def test_a_fuzz_case():
    assert "cuMemcpyHtoD" in [step.call for step in sequences.read(FORMAT_1 / "odd-tail.fuzz")]
