"""From a script that ends in a failure to the shortest C file that fails on the target in the same place."""

import dataclasses
import re
import time
from collections.abc import Iterator, Sequence

from gpuvet.diagnose import emit, shorten, trial
from gpuvet.diagnose.ending import Ending, Unwritable
from gpuvet.diagnose.script import Step, looked_up
from gpuvet.run.runner import Runner
from gpuvet.suite.cases import PythonCase
from gpuvet.toolchain import fit
from gpuvet.toolchain.nvrtc import nvrtc

_QUICK_HANG = 3  # seconds, while shortening
_MOST_CUTS = 14  # trials. Each takes a new process
_ENTRY = re.compile(rb"(?ms)^(?:\.visible )?\.entry ([\w$]+)\(.*?^}\n")


class Reproducer:
    def __init__(
        self, runner: Runner, case: PythonCase, ending: Ending, waits: int, outcome: str, deadline: float
    ) -> None:
        self._runner, self._case, self._ending, self._waits = runner, case, ending, waits
        self._outcome, self._deadline = outcome, deadline
        self._tried: set[str] = set()
        self._last = trial.Trial("pass")
        self._by_lookup = False
        self.said = ""  # by the last trial that failed

    def find(self, comments: Sequence[str]) -> emit.Source:
        """Raises Unwritable or Untried."""
        flaws = []
        for more in self._choices():
            steps = self._program(more)
            if flawed := next((step for step in steps if step.flaw), None):
                flaws.append(f"{flawed.function}: {flawed.flaw}" if flawed.symbol else flawed.flaw)
            elif self._fails(steps) or self._fails_looked_up(more):
                steps = self._program(more)
                break
        else:
            if not self._tried:
                raise Unwritable(flaws[0])
            how = "passes" if self._last.outcome == "pass" else f"fails otherwise ({self._last.said})"
            raise Unwritable(f"as C it {how} on the target")
        steps = steps if self._ending.by_state else self._program(self._cut(more))
        if self._has_time() and self._fails(readable := self._with_ptx(steps)):
            steps = readable
        source = emit.source(steps, comments, steps[-1])
        if not self._accepts(trial.run(self._runner, source, self._case.program.kernels, 0, self._case.spec.faults)):
            raise Unwritable("as C it fails on the target only some of the time")
        return source

    def _choices(self) -> Iterator[list[Step]]:
        """What to keep besides the steps that the last one depends on. A fault may count calls."""
        steps, subject = self._ending.steps, self._ending.subject
        if self._ending.by_state:
            yield [step for step in steps if step.kind != "query"]
        else:
            yield []
            yield [step for step in steps if step.function == subject.function]
        yield [step for step in steps if step.symbol and not (step.flaw and step.kind == "query")]

    def _cut(self, more: list[Step]) -> list[Step]:
        """Without halves, then quarters, and so on."""
        size, limit = len(more), len(self._tried) + _MOST_CUTS
        while size > 1:
            size = (size + 1) // 2
            for start in reversed(range(0, len(more), size)):
                if len(self._tried) >= limit or not self._has_time():
                    return more
                if self._fails(self._program(fewer := more[:start] + more[start + size :])):
                    more = fewer
        return more

    def _program(self, more: list[Step]) -> list[Step]:
        *steps, last = shorten.needed(self._ending.steps, [*self._ending.wanted, *more], self._waits)
        return [*steps, *(looked_up(last) if self._by_lookup else [last])]

    def _fails_looked_up(self, more: list[Step]) -> bool:
        """The case's calls go through cuGetProcAddress, which may hand out another function than the linker finds."""
        last = self._program(more)[-1]
        self._by_lookup = self._last.outcome == "pass" and bool(last.symbol) and not last.via
        self._by_lookup = self._by_lookup and self._fails(self._program(more))
        return self._by_lookup

    def _with_ptx(self, steps: list[Step]) -> list[Step]:
        """The text of only the kernels that it uses, in place of the program's whole image."""
        built = nvrtc().start(self._case.program.kernels, fit.arch(self._runner.facts)).result()
        images = [{"hex": path.read_bytes().hex()} for path in built.glob("*") if path.name in ("ptx", "cubin")]
        names = {bytes.fromhex(step.args["name"]["hex"]) for step in steps if isinstance(step.args.get("name"), dict)}
        ptx = _ENTRY.sub(lambda found: found[0] if found[1] in names else b"", (built / "ptx").read_bytes())
        image = {"hex": plain_ptx(ptx).hex()}
        return [
            dataclasses.replace(step, args=step.args | {"image": image}) if step.args.get("image") in images else step
            for step in steps
        ]

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _fails(self, steps: list[Step]) -> bool:
        source = emit.source(steps, [], steps[-1])
        if source.text in self._tried or any(step.flaw for step in steps):
            return False
        self._tried.add(source.text)
        hang = _QUICK_HANG if self._outcome == "hang" else 0
        return self._accepts(trial.run(self._runner, source, self._case.program.kernels, hang, self._case.spec.faults))

    def _accepts(self, tried: trial.Trial) -> bool:
        self._last = tried
        if fails := tried.at_mark and tried.outcome == self._outcome:
            self.said = tried.said
        return fails


def plain_ptx(ptx: bytes) -> bytes:
    """With no comments or blank lines."""
    lines = (b" ".join(line.partition(b"//")[0].split()) for line in ptx.rstrip(b"\0").splitlines())
    return b"".join(line + b"\n" for line in lines if line)
