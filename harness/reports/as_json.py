"""A report for scripts. docs/formats.md describes it."""

import json
from typing import Any

from gpuvet.journal import Run
from gpuvet.reports import support, text
from gpuvet.reports.causes import Cause
from gpuvet.reports.drift import Account, Drift
from gpuvet.reports.history import History, Series, Story
from gpuvet.reports.summary import Summary, tally
from gpuvet.soak import Folded

FORMAT = 1


def render(summary: Summary) -> str:
    groups, outliers = (summary.fleet.groups, summary.fleet.outliers) if summary.fleet else ([], [])
    report = {
        "format": FORMAT,
        "status": summary.status(),
        "verdict": summary.verdict(),
        "labels": summary.labels,
        "scope": summary.scope(),
        "causes": [_cause(cause) for cause in summary.causes if cause.blames_driver],
        "others": [{"kind": cause.kind, **_cause(cause)} for cause in summary.causes if not cause.blames_driver],
        "groups": [{"targets": each.targets, "facts": each.device, "tally": tally(each.results)} for each in groups],
        "outliers": [{"target": each.target, "why": each.why, "reasons": each.reasons} for each in outliers],
        "history": _history(summary.history) if summary.history.cases else None,
        "soaks": [_soak(account) for account in summary.soaks],
        "functions": support.states(summary),
    }
    return json.dumps(report, indent=2) + "\n"


def _history(history: History) -> dict[str, Any]:
    return {
        "runs": [_run(run) for run in history.runs],
        "cases": [_story(story) for story in history.stories],
        "metrics": [_series(series) for series in history.series],
    }


def _run(run: Run | None) -> dict[str, str] | None:
    return {"folder": str(run.folder), "time": run.begin.time} if run else None


def _story(story: Story) -> dict[str, Any]:
    return {
        "target": story.target,
        "case": story.case,
        "state": story.state,
        "since": _run(story.since),
        "changes": story.changes,
        "marks": "".join(night.mark for night in story.nights),
        "seeds": story.seeds,
        "words": story.words(),
    }


def _series(series: Series) -> dict[str, Any]:
    trend = series.trend
    return {
        "target": series.target,
        **series.name._asdict(),
        "trend": trend and {"kind": "step" if series.since else "slide", "before": trend.before, "after": trend.after},
        "since": _run(series.since),
        "changes": series.changes,
        "times": [run.begin.time for run in series.runs],
        "values": [metric.value for metric in series.values],
        "words": series.words(),
    }


def _soak(account: Account) -> dict[str, Any]:
    soak = account.soak
    return {
        "target": soak.target,
        "run": _run(account.run),
        "seconds": soak.seconds,
        "elapsed": soak.elapsed,
        "complete": soak.done,
        "rounds": soak.rounds,
        "results": soak.count,
        "failures": [_failure(result) for result in account.failures],
        "free_memory": account.free and _drift(account.free),
        "metrics": [_drift(drift) for drift in account.metrics],
    }


def _failure(result: Folded) -> dict[str, Any]:
    return {
        "case": result.key.case,
        "outcome": text.outcome(result),
        "red": result.red,
        "summary": result.summary,
        "times": result.times,
        "rounds": result.rounds,
        "first": {"elapsed": result.first, "time": text.clock(result), "round": result.key.round},
        "last": {"elapsed": result.last},
        "seeds": result.seeds,
        "reproduce": result.reproduce,
    }


def _drift(drift: Drift) -> dict[str, Any]:
    move = drift.move and drift.move._asdict()
    return {**drift.name._asdict(), "drift": move, "words": drift.words(), "points": drift.points}


def _cause(cause: Cause) -> dict[str, Any]:
    return {
        "title": cause.title,
        "suspects": cause.suspects,
        "evidence": cause.evidence,
        "cases": cause.cases,
        "targets": cause.targets,
        "blocked": cause.blocked,
        "summary": cause.simplest.summary,
        "reproduce": cause.simplest.reproduce,
    }
