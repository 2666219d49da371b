"""A report for scripts. docs/formats.md describes it."""

import json
from typing import Any

from gpuvet.reports import support
from gpuvet.reports.causes import Cause
from gpuvet.reports.summary import Summary

FORMAT = 1


def render(summary: Summary) -> str:
    report = {
        "format": FORMAT,
        "status": summary.status(),
        "verdict": summary.verdict(),
        "labels": summary.labels,
        "scope": summary.scope(),
        "causes": [_cause(cause) for cause in summary.causes if cause.blames_driver],
        "others": [{"kind": cause.kind, **_cause(cause)} for cause in summary.causes if not cause.blames_driver],
        "functions": support.states(summary),
    }
    return json.dumps(report, indent=2) + "\n"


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
