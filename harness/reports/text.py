"""The words that every report shares: a failure's evidence, a target's facts, a run's labels."""

import re
import time
from collections.abc import Sequence

from gpuvet import durations, hosts
from gpuvet.journal import Run
from gpuvet.result import Facts, Key, KnownDefect, Result
from gpuvet.soak import Folded

SOFTWARE = "SOFTWARE DEVICE: no GPU driver was validated"
DEFECT, TOOLCHAIN = "known defect", "suspect toolchain"  # kinds of `wrong` that are counted apart
_LOG_CHARACTERS = 6000


def name(key: Key, many_targets: bool) -> str:
    """A case's name within a run: its id, with its round and its target where those are needed."""
    return f"{key.case}{f'#{key.round}' if key.round > 1 else ''}{f'@{key.target}' if many_targets else ''}"


def program_of(case: str) -> str:
    folder, slash, name = case.partition("[")[0].rpartition("/")
    return folder + slash + name.partition(".")[0]


def headline(result: Result) -> str:
    line = f"{result.outcome}: {result.summary}" if result.summary else result.outcome
    if result.defects:  # first, since reports cut a long line
        line = f"{', '.join(map(defect, result.defects))}: {line}"
    if result.toolchain:
        line = f"{TOOLCHAIN}, the host's {result.toolchain}: {line}"
    against = {
        "changed": f" (the baseline lists it as {result.baseline})",
        "fixed": f" (the baseline lists it as {result.baseline}: take it out)",
        "known": " (known)" if result.baseline else "",
        "flaky": " (a known flake)",
    }
    return line + against.get(result.verdict, "")


def defect(known: KnownDefect) -> str:
    return f"{DEFECT} {known.name}" + (f" (not yet listed for {known.unlisted})" if known.unlisted else "")


def outcome(result: Result) -> str:
    """The word that a case is counted under."""
    return DEFECT if result.defects else TOOLCHAIN if result.toolchain else result.outcome


def no_flake(rounds: int) -> str:
    return f"listed as a flake, but failed all {rounds} rounds, so it is no flake: list it by its outcome"


def some(names: Sequence[str], most: int = 3, between: str = ", ") -> str:
    return between.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def few(lines: list[str], limit: int, what: str = "") -> list[str]:
    return lines if len(lines) <= limit else [*lines[:limit], f"and {len(lines) - limit} more {what}".strip()]


def cut(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[: width - 3]}..."


def targets(names: Sequence[str], width: int | None = 60) -> str:
    """Many are folded into ranges."""
    if len(names) <= 3:
        return ", ".join(names)
    return cut(some(hosts.fold(names)), width) if width else ", ".join(hosts.fold(names))


def anonymous(words: str, target: str) -> str:
    """So that machines which say the same of themselves are told together."""
    return re.sub(rf"(?<![\w.]){re.escape(target.partition(':')[0])}(?!\w)", "HOST", words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rate(result: Folded) -> str:
    share = f"{result.times:,} of {counted(result.rounds, 'round')} ({100 * result.times / result.rounds:.3g}%)"
    first = f"first after {durations.words(result.first)} ({clock(result)}, seed {result.seed})"
    return f"{share}, {first}" + (f", last after {durations.words(result.last)}" if result.times > 1 else "")


def how_often(result: Result) -> str:
    """Nothing, unless it is a soak's failure."""
    return f"in {rate(result)}" if isinstance(result, Folded) and result.failed and result.outcome != "blocked" else ""


def clock(result: Folded) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(result.time))


def evidence(result: Result, log_characters: int = _LOG_CHARACTERS) -> str:
    lines = [headline(result), *(f"  {line}" for line in result.details)]
    if often := how_often(result):
        lines.insert(1, f"  {often}")
    lines += [f"  note: {note}" for note in result.notes]
    if result.calls:
        lines += ["last driver calls:", *(f"  {call}" for call in result.calls)]
    for title, text in result.logs.items():
        lines += [f"{title}:", *(f"  {line}" for line in shorten(text, log_characters).splitlines())]
    if result.reproduce:
        lines.append(f"reproduce: {result.reproduce}")
    return "\n".join(lines)


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} more characters are in the journal]\n{text[len(text) - half :]}"


def properties(facts: Facts) -> dict[str, str]:
    """The facts that were learnt, in words."""
    known = {
        "gpu": facts.gpu,
        "arch": f"sm_{facts.capability}" if facts.attributes else "",
        "memory": f"{facts.memory / 2**30:.1f} GiB" if facts.memory else "",
        "driver": f"CUDA {facts.cuda}" if facts.driver and not facts.software else "",
        "release": facts.release,
        "libcuda": facts.libcuda,
        "LD_PRELOAD": facts.preload,
        "also served by": ", ".join(sorted({each.library for each in facts.served} - {"", facts.libcuda})),
        "compiler": f"NVRTC {facts.nvrtc} ({facts.code})" if facts.nvrtc else "",
        "python": facts.python,
        "numpy": facts.numpy,
        "cuda-bindings": facts.bindings,
        "kernel": facts.kernel,
        "kernel log": facts.kernel_log,
    }
    return {key: value for key, value in known.items() if value}


def driver(facts: Facts) -> str:
    """What must stay the same for two results to be about one driver."""
    known = properties(facts)
    return " with ".join(known[key] for key in ("gpu", "libcuda", "driver", "LD_PRELOAD") if key in known)


def describe(target: str, facts: Facts) -> list[str]:
    known = properties(facts)
    device = ", ".join(known[key] for key in ("gpu", "arch", "memory") if key in known)
    rows = [("driver", "release", "libcuda", "LD_PRELOAD"), ("also served by",), ("compiler", "kernel log")]
    lines = ["  " + ", ".join(f"{key}: {known[key]}" for key in row if key in known) for row in rows]
    return [f"target {target}: {device or 'no device found'}", *filter(str.strip, lines)]


def labels(run: Run) -> list[str]:
    """What no report of this run may leave out."""
    software = [target for target, facts in run.facts.items() if facts.software]
    found = []
    if software:
        found.append(SOFTWARE + ("" if len(software) == len(run.facts) else f" on {targets(software, None)}"))
    if fault := run.begin.options.get("inject"):
        found.append(f"FAULT INJECTED: {fault}. These results do not describe the driver")
    if run.begin.options.get("keep_open"):
        found.append("KEPT OPEN: the driver was not closed between processes")
    return found
