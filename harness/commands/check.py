"""One `gpuvet check`: a saved log against expectations."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuvet.reports import text
from gpuvet.suite import expectations


def run(log: Path, expected: Sequence[Path], say: Callable[[str], None]) -> int:
    frames, counts = expectations.read_log(log), Counter[str]()
    unjudged = dict.fromkeys(frame.id for frame in frames if frame.id)
    for stored in map(expectations.Expectations.read, expected):
        for case, status, reasons in expectations.check(frames, stored):
            counts[status] += 1
            unjudged.pop(case, None)
            if status != "pass":
                say("\n  ".join([f"{status.upper()} {case}", *reasons]))
        if not any(frame.id for frame in stored.frames.values()):  # lines with no frame are held to the whole log
            unjudged.clear()
    if unjudged:
        say(f"not judged, having no expectation: {len(unjudged)} of the log's cases ({text.some(list(unjudged))})")
    known = f", {counts['known defect']} known defect" if counts["known defect"] else ""
    green = (counts["pass"] or known) and not counts["fail"]
    say(f"{'PASS' if green else 'FAIL'}: {counts['pass']} pass, {counts['fail']} fail, {counts['skip']} skip{known}")
    return 0 if green else 1
