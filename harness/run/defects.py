"""Recognising a known defect of NVIDIA's driver, without letting it hide anything else.

The case goes on past a listed symptom, and is judged as if that line were right: its later checks, its guards, its
process's exit and the kernel's log all count. Only a case that would then pass is a known defect.
"""

import re
from typing import Any

import msgspec

from gpuvet.oracles.known_defects import Defect, set_aside
from gpuvet.oracles.transcript import check_name
from gpuvet.result import Damage, Facts, KnownDefect, Result
from gpuvet.run import evidence
from gpuvet.run.judge import Judgement
from gpuvet.targets.process import Said


class Symptoms:
    """The lines of one case that are listed symptoms. In `lines`, the right ones stand in their place."""

    def __init__(self, case: str, expected: list[str], received: list[str], said: Said) -> None:
        self._end: dict[str, Any] = said.end or {}
        self.lines, self._defects = set_aside(case, expected, received)
        self._pairs = [(want, got) for want, got in zip(self.lines, received, strict=True) if want != got]
        if any(said.bad_count == got for _, got in self._pairs):
            said.bad_count = ""

    def unexcused(self, judgement: Judgement) -> Judgement:
        """On a driver that is not NVIDIA's, a symptom is a failure like any other."""
        if not self._defects or judgement.outcome not in ("pass", "skip") or self._end.get("nvidia"):
            return judgement
        names, self._defects = ", ".join(defect.name for defect in self._defects), []
        return self._wrong(f"NVIDIA's driver has this defect too ({names}), but this one shows no sign of being it")

    def settle(self, result: Result, facts: Facts, strict: bool) -> None:
        """Once all else about the case is known."""
        if result.failed:
            result.details += [f"it also showed the symptom of the known defect {each.name}" for each in self._defects]
        elif self._defects:
            evidence.record(result, self._wrong())
            result.damage = msgspec.convert(self._end.get("symptom", {}).get("damage"), Damage | None)
            result.defects = [KnownDefect(each.name, each.about, unlisted(each, facts)) for each in self._defects]
            result.excused = not strict

    def _wrong(self, *more: str) -> Judgement:
        check = check_name(self._pairs[0][0])
        first = self._end.get("symptom", {"summary": f"{check} differs", "details": []})
        lines = [line for want, got in self._pairs for line in (f"expected: {want}", f"received: {got}")]
        return Judgement("wrong", first["summary"], (*lines, *first["details"], *more), check=check)


def unlisted(defect: Defect, facts: Facts) -> str:
    """The release and the GPU, if the list lacks them."""
    found = []
    if not any(f"{facts.release}.".startswith(f"{listed}.") for listed in defect.drivers):
        found.append(f"driver {facts.release}" if facts.release else f"an unnamed driver for CUDA {facts.cuda}")
    if set(defect.gpus).isdisjoint(re.split(r"[\s-]", facts.gpu)):
        found.append(facts.gpu)
    return " on ".join(found)
