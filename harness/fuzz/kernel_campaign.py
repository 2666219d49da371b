"""Has the target compile batch after batch of kernels. In the journal that is one case, and each finding another."""

import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpuvet import journal
from gpuvet.diagnose import trial
from gpuvet.errors import Lost
from gpuvet.files import write_text
from gpuvet.fuzz import kernel_export
from gpuvet.fuzz.campaign import Campaign, Limits
from gpuvet.fuzz.kernel_triage import Finding, Triage, known
from gpuvet.fuzz.makers import Makers
from gpuvet.fuzz.routines import Routines
from gpuvet.guest_runner.supervisor.wire import MAX_FRAME
from gpuvet.oracles.compiler import parcels, saved
from gpuvet.oracles.compiler.generate import Generator, usable
from gpuvet.oracles.compiler.kernel import Kernel
from gpuvet.oracles.compiler.misreadings import avoiding
from gpuvet.oracles.compiler.routine import instructions
from gpuvet.oracles.data import Data
from gpuvet.reports import text
from gpuvet.result import DRIVER_FAULTS, Metric, Result
from gpuvet.run.runner import Runner
from gpuvet.suite import kernels

PLAN = ("short", "short", "medium", "short", "long")
_EACH_KERNEL = 200  # instructions. The time that a compiler takes grows faster than a kernel does
_EACH_JOB = 6  # kernels in a batch
_REQUEST_BYTES = MAX_FRAME * 5 // 8  # about. The rest is for what else a request holds
_LOADED = 32  # one kernel in so many. The rest are linked first, since loads compile one at a time and links do not
_SHOWN_LINES = 40

Parcel = dict[str, Any]


class Recipe(NamedTuple):
    """All that one kernel is made from."""

    seed: int
    number: int
    length: str
    forms: tuple[int, str, bool, str]  # as usable() takes them
    avoided: list[str]  # known defects

    def routines(self) -> Routines:
        generator = Generator(Data(self.seed, f"kernel {self.number}"), usable(*self.forms))
        return tuple(avoiding(routine, self.avoided) for routine in generator.routines(self.length, _EACH_KERNEL))

    def parcel(self) -> Parcel:
        routines = self.routines()
        size = sum(1 for routine in routines for _ in instructions(routine.body))
        return parcels.pack(routines) | {"size": size, "linked": bool(self.number % _LOADED)}


class Miss(NamedTuple):
    """A routine whose outputs had the wrong digest."""

    recipe: Recipe
    at: int
    found: str

    def defects(self) -> set[str]:
        return known(self.recipe.routines()[self.at], self.found)


def _metrics(**measured: tuple[float, str]) -> dict[str, Metric]:
    return {name: Metric(value, unit, value, value, 1) for name, (value, unit) in measured.items()}


class KernelCampaign(Campaign):
    unit = "instructions checked"

    def __init__(self, runner: Runner, writer: journal.Writer, say: Callable[[str], None]) -> None:
        super().__init__(runner, writer, say)
        self._groups: dict[str, Result] = {}  # by title, the first of each
        self._counts = Counter[str]()
        self._without: set[str] = set()  # forms that fail by themselves, and would hide all else
        self._avoided: set[str] = set()  # known defects that have shown
        self._own_case = functools.cache(lambda chain: runner.run(case := kernels.defect(chain), self._seed, case))

    def hunt(self, lengths: Sequence[str], makers: Makers, limits: Limits) -> None:
        total = Result(self._begin("fuzz/kernels"), "pass", self._seed)
        examine: Callable[[], None] | None = None
        for recipes, batch in self._batches(lengths, makers):
            case = kernels.driven_case(total.key.case, "hunt", ("sm_70",), parcels=batch, jobs=makers.jobs)
            result = self._runner.run(case, self._seed, case)
            total.fired, total.notes = total.fired or result.fired, total.notes + result.notes
            if result.outcome not in ("pass", *DRIVER_FAULTS):
                self._say(text.evidence(total := result))
                break
            self._calls += sum(parcel["size"] for parcel in batch) if result.lines else 0
            self._show_progress()
            # The makers model this batch's failures while the target compiles the next.
            earlier, examine = examine, self._examination(recipes, batch, result, makers, limits)
            if earlier:
                earlier()
            if self._enough(limits) or self._elapsed() >= limits.seconds:
                break
        if examine:
            examine()
        total.seconds = round(self._elapsed(), 4)
        rate = self._calls / total.seconds
        total.metrics = _metrics(instructions=(self._calls, "instructions"), instruction_rate=(rate, "instructions/s"))
        self._finish(total)
        self._say(self._progress())
        for title, first in self._groups.items():
            first.metrics |= _metrics(seen=(self._counts[title], "times"))
            self._finish(first)
            self._say(f"{self._counts[title]:5} like {first.key.case}: {title}")

    def replay_kernel(self, path: Path, kernel: Kernel, name: str) -> None:
        key = self._begin(name)
        result = self._runner.run(kernels.case(key.case, kernel), self._seed)
        if result.outcome in DRIVER_FAULTS:
            result.details += self._explained(kernel, result, [f"From {path.name}."], self._folder / path.name)
            result.reproduce = self._command(f"--replay={path}")
        self._finish(result)
        if result.outcome != "pass":
            self._say(text.evidence(result))

    def _batches(self, lengths: Sequence[str], makers: Makers) -> Iterator[tuple[list[Recipe], list[Parcel]]]:
        """Each is made while the target compiles the one before."""
        facts, numbered = self._runner.facts, enumerate(itertools.cycle(lengths))
        target = (facts.capability, "8.1" if facts.features["ptx_8_1"] else "8.0", facts.software)
        size, ahead = 1, None
        while True:
            forms = (*target, " ".join(sorted(self._without)))
            recipes = [
                Recipe(self._seed, *each, forms, sorted(self._avoided)) for each in itertools.islice(numbered, size)
            ]
            ready, ahead = ahead, (recipes, makers.pool.map(Recipe.parcel, recipes))
            size = min(4 * size, 1 if facts.software else _EACH_JOB * makers.jobs)  # small at first, for a slow target
            if ready:
                made = list(ready[1])
                parts = 1 + sum(len(parcel["ptx"]) + len(parcel["inputs"]) for parcel in made) // _REQUEST_BYTES
                yield from ((ready[0][at::parts], made[at::parts]) for at in range(parts))

    def _red(self) -> int:
        return sum(not first.excused for first in self._groups.values())

    def _enough(self, limits: Limits) -> bool:
        return self._red() >= limits.failures

    def _examination(
        self, recipes: list[Recipe], batch: list[Parcel], result: Result, makers: Makers, limits: Limits
    ) -> Callable[[], None] | None:
        """Starts on a batch's failures, and gives what will finish with them."""
        if result.outcome != "wrong" or not result.lines:
            if result.failed:  # nothing tells which kernel it was
                self._pursue([recipe.routines() for recipe in recipes], result, limits)
            return None
        found = iter(result.lines[0].rpartition("=")[2].split("+"))
        misses = [
            Miss(recipe, at, got)
            for recipe, parcel in zip(recipes, batch, strict=True)
            for at, (want, got) in enumerate(zip(parcel["digests"], found, strict=False))
            if got != want
        ]
        return functools.partial(self._examine, misses, makers.pool.map(Miss.defects, misses), result, limits)

    def _examine(self, misses: list[Miss], defects: Iterator[set[str]], result: Result, limits: Limits) -> None:
        for (recipe, at, _), chains in zip(misses, defects, strict=True):
            if self._enough(limits) or (self._red() and self._elapsed() >= limits.seconds):
                return
            if not self._excused(chains):
                routines, summary = recipe.routines(), f"routine {at} of kernel {recipe.number} gave wrong values"
                first = Result(result.key, "wrong", self._seed, summary, calls=result.calls)
                self._pursue([routines[at : at + 1], routines], first, limits)

    def _excused(self, chains: set[str]) -> bool:
        """Counts the defects, if their own cases show them on this target and find it to be NVIDIA's."""
        results = [self._own_case(chain) for chain in sorted(chains)]
        if not (results and all(result.excused for result in results)):
            return False
        self._avoided |= chains
        for result in results:
            self._counts[title := f"known defect {result.defects[0].name}"] += 1
            if title not in self._groups:
                self._groups[title], result.key = result, self._begin(result.key.case)
                result.metrics = _metrics(found_after=(round(self._elapsed(), 1), "s"))
                self._finish(result)
                self._say(f"found after {self._elapsed():.1f} s: {title}")
        return True

    def _pursue(self, suspects: list[Routines], first: Result, limits: Limits) -> None:
        """The clock stops meanwhile, if the failure turns out to be of a new kind."""
        found_after, began = self._elapsed(), time.monotonic()
        if finding := Triage(self._runner, first, limits.shrink_seconds).shrunk(suspects):
            if self._excused(finding.known):
                return
            self._without |= finding.alone
            self._avoided |= finding.known
        self._counts[title := finding.title if finding else f"{first.outcome}, and not when tried again"] += 1
        if title not in self._groups:
            number = self._red() + 1
            first.reproduce = self._command(f"--seed={self._seed}") + " --kernels"
            result = self._saved(finding, self._folder / f"failure-{number}{kernels.SUFFIX}") if finding else first
            result.metrics |= _metrics(found_after=(round(found_after, 1), "s"))
            self._groups[title], result.key = result, self._begin(f"fuzz/failure[n={number}]")
            self._finish(result)
            self._say(f"found after {found_after:.1f} s: {text.evidence(result)}")
            self._start += time.monotonic() - began

    def _saved(self, finding: Finding, path: Path) -> Result:
        write_text(path, saved.text(finding.kernel))  # in case the host dies too
        with suppress(Lost):
            self._runner.end_process()
        again = self._runner.run(kernels.case("fuzz/replay", finding.kernel), self._seed)
        result = again if again.outcome == finding.result.outcome else finding.result
        route = "; only through the linker" * finding.kernel.linked
        size = f"instructions: {len(finding.steps):,}; in a new process: {again.outcome}{route}"
        origin = [f"found on {self._runner.facts.gpu} with seed {self._seed}", *text.labels(self._writer.run)]
        comments = [text.headline(result), size, *origin]
        write_text(path, saved.text(finding.kernel, comments))
        listing = [f"  {line}" for line in finding.listing] if len(finding.listing) <= _SHOWN_LINES else []
        result.details += [size, *listing, f"saved as {path}", *self._explained(finding.kernel, result, comments, path)]
        result.reproduce = self._command(f"--replay={path}")
        result.metrics = _metrics(shrunk_to=(len(finding.steps), "instructions"))
        return result

    def _explained(self, kernel: Kernel, failure: Result, comments: list[str], path: Path) -> list[str]:
        in_c = trial.offer(self._runner, kernel_export.source(kernel, comments), None, failure, path.with_suffix(".c"))
        case = kernels.case("fuzz/unoptimised", kernel, "trial", optimised=False)
        return [f"at optimisation level 0: {text.headline(self._runner.run(case, self._seed, case))}", in_c]
