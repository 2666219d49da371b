"""Telling a kernel's printf that a remoting layer printed on its server from one that was lost."""

import time
from collections import Counter

from gpuvet.run.collectors import Followed
from gpuvet.run.judge import Judgement

_PATIENCE = 2  # seconds, for the server to write its log


def judge(judgement: Judgement, lines: list[str], server: Followed) -> Judgement:
    """For a case whose process got none of these lines. `server` follows the target's printf_log, if it has one."""
    deadline = time.monotonic() + _PATIENCE
    while logs := server.read():
        ((path, text),) = logs.items()
        counts = Counter(text.count(line) for line in lines)
        if counts[1] == len(lines):
            return Judgement("skip", f"the layer prints on its server: all {len(lines)} lines are in {path}")
        if time.monotonic() > deadline:
            summary = f"{judgement.summary}, and {counts[1]} of them are in {path} once"
            return judgement._replace(outcome="wrong", summary=summary, details=(text[-500:],), check="text")
        time.sleep(0.1)
    advice = "If a remoting layer prints them on its server, name that log in the target's printf_log"
    prefix = "not checked: " if judgement.outcome == "skip" else ""
    return judgement._replace(summary=f"{prefix}{judgement.summary}. {advice}")
