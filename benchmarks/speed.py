"""Measures each figure of docs/speed.md beside its baseline, and prints the table.

python benchmarks/speed.py [--repeats N] [--no-gpu] [--only PART] [--keep DIR]

It needs the dev extra and sshd; with a GPU, also nvcc.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from measure import GPUVET, measure

from gpuvet import journal
from gpuvet.oracles.fuzz.generate import PLAN, generate
from gpuvet.oracles.fuzz.model import checksums
from gpuvet.oracles.fuzz.steps import FEATURES, count_calls
from gpuvet.result import Result
from gpuvet.toolchain import nvcc

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # for its loopback sshd

Row = tuple[str, str, str]  # what, measured, baseline
HOST_BYTES, DEVICE_BYTES = 64 << 20, 1 << 30  # as the programs that report bandwidth use
ROUND_TRIP, FUZZ_SECONDS = 0.02, 30
RATE_CASES = ["p2/fma_bench", "memory/allocations.scrub", "copies/huge.host_bandwidth", "copies/huge.device_bandwidth"]
EMPTY_CASES = """
from gpuvet import Expected, program
@program(oracle=lambda data, n: [Expected("n", n)], cases={{"n": range({count})}})
def run(gpu, data, n):
    yield n
"""
EMPTY_TESTS = "import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test(n): pass\n"


class Timed(NamedTuple):
    seconds: float
    results: list[Result]  # the probe's too

    @property
    def processes(self) -> int:
        return sum(result.processes for result in self.results)


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder, self.repeats = folder, repeats
        self.env = {"XDG_CACHE_HOME": str(folder / "cache")}
        self.runs: list[journal.Run] = []

    def suite(self, *args: str, repeats: int = 0) -> Timed:
        """The run whose whole command took the median time."""
        timed = []
        for _ in range(repeats or self.repeats):
            out = self.folder / f"run{len(self.runs)}"
            seconds = measure([GPUVET, "run", f"--out={out}", *args], self.folder, self.env).seconds
            self.runs.append(run := journal.read(out))
            timed.append(Timed(seconds, [*run.probes.values(), *run.results()]))
        return sorted(timed, key=lambda one: one.seconds)[len(timed) // 2]


def time_rows(bench: Bench, plain: str) -> Iterator[Row]:
    def bare_process() -> float:
        return median(measure([plain], bench.folder).seconds for _ in range(7))

    def row(what: str, timed: Timed, bare: float) -> Row:
        measured = f"{timed.seconds:.1f} s, with {timed.processes} processes"
        return what, measured, f"{timed.seconds / bare:.0f} bare processes of {bare:.2f} s"

    bare, standard, smoke = bare_process(), ["--target=local"], ["--target=local", "--level=smoke"]
    with subprocess.Popen([plain, "idle"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idle:
        idle.stdout.readline()
        kept = bare_process()
    yield row("smoke level, cold cache", bench.suite(*smoke, repeats=1), bare)
    yield row("smoke level", bench.suite(*smoke), bare)
    yield row("standard level, cold cache", bench.suite(*standard, repeats=1), bare)
    yield row("standard level", local := bench.suite(*standard), bare)
    yield from profile_rows(local, bare)
    yield row("standard level, `--keep-open`", bench.suite(*standard, "--keep-open", repeats=1), kept)
    yield row("standard level, `--isolate program`", bench.suite(*standard, "--isolate=program", repeats=1), bare)


def profile_rows(timed: Timed, bare: float) -> Iterator[Row]:
    """What each program takes beyond bare processes, and what is left over."""
    work = Counter()
    for result in timed.results:
        work[re.split(r"[.\[]", result.key.case)[0]] += result.seconds - result.processes * bare
    dearest = work.most_common(6)
    rest = f"{len(work) - len(dearest)} others", work.total() - sum(seconds for _, seconds in dearest)
    outside = "Python, pytest and reports", timed.seconds - sum(result.seconds for result in timed.results)
    for part, seconds in (*dearest, rest, outside):
        yield f"- of which {part}", f"{seconds:.1f} s", ""


def ssh_rows(bench: Bench, target: str) -> Iterator[Row]:
    from sshd import Server

    bench.suite(f"--target={target}", repeats=1)  # fills the cache, and sends the files that the guest then shares
    server = Server(bench.folder)
    try:
        (bench.folder / "known").write_text(f"{server.name} {server.keys['ed25519']}")
        (bench.folder / "ssh").write_text(f"ProxyCommand {sys.executable} {HERE / 'far.py'} %p {ROUND_TRIP}\n")
        (bench.folder / "gpuvet.toml").write_text(
            f"[targets.vm]\nkind = 'ssh'\nhost = '127.0.0.1'\nport = {server.port}\nidentity_file = 'id'\n"
            f"known_hosts = 'known'\npython = '{sys.executable}'\nworkdir = '{bench.folder}/cache/gpuvet'\n"
            f"ssh_config = 'ssh'\ndevice = {0 if target == 'local' else repr(target)}\n"
            f"env = {{ LD_LIBRARY_PATH = '{os.environ.get('LD_LIBRARY_PATH', '')}' }}"
        )
        near, far = (bench.suite(f"--target={name}").seconds for name in (target, "vm"))
    finally:
        server.stop()
    what = f"standard level over SSH, with a round trip of {1000 * ROUND_TRIP:g} ms"
    yield what, f"{far:.1f} s, {far / near:.2f}x", f"`{target}`: {near:.1f} s"


def fuzz_rows(bench: Bench, target: str) -> Iterator[Row]:
    out = bench.folder / "fuzzed"
    argv = [GPUVET, "fuzz", f"--target={target}", f"--seconds={FUZZ_SECONDS}", "--seed=21", f"--out={out}"]
    measure(argv, bench.folder, bench.env)
    bench.runs.append(run := journal.read(out))
    rate = sum(result.metrics["calls"].value for result in run.results()) / sum(each.seconds for each in run.results())
    start = time.perf_counter()
    made = [generate(key, FEATURES, scale) for key, scale in enumerate(PLAN)]
    for steps in made:
        checksums(steps)
    ceiling = sum(map(count_calls, made)) / (time.perf_counter() - start)
    yield "the fuzzer", f"{rate:,.0f} calls a second", f"the host's generator and model alone: {ceiling:,.0f}"


def rate_rows(bench: Bench, plain: str) -> Iterator[Row]:
    """The two take turns, because a bus that other VMs share changes its speed from minute to minute."""
    reported, printed = defaultdict(list), defaultdict(list)
    for _ in range(2 * bench.repeats + 1):
        for result in bench.suite("--target=local", "--isolate=run", *RATE_CASES, repeats=1).results:
            for name, metric in result.metrics.items():
                reported[name].append(metric.value)
        for line in subprocess.check_output([plain, str(HOST_BYTES), str(DEVICE_BYTES)], text=True).splitlines():
            printed[line.split()[0]].append(float(line.split()[1]))
    ours, theirs = ({name: median(values) for name, values in side.items()} for side in (reported, printed))

    facts = bench.runs[-1].facts["local"]
    units, kilohertz = facts.attributes["MULTIPROCESSOR_COUNT"], facts.attributes["CLOCK_RATE"]
    lanes = 64 if facts.capability <= 80 else 128
    peak, fma = units * lanes * 2 * kilohertz / 1e9, ours["fma_fp32"]
    ceiling = f"{units} x {lanes} x 2 x {kilohertz / 1e6:.2f} GHz = {peak:.1f}"
    yield "`fma_bench`", f"{fma:.1f} TFLOP/s, {fma / peak:.1%}", ceiling
    for name in ("scrub_fill", "scrub_verify"):
        copy = theirs["device_copy"]
        yield f"`{name}`", f"{ours[name]:.0f} GB/s, {ours[name] / copy:.1%}", f"device copy: {copy:.0f} GB/s"
    for name, rate in theirs.items():
        measured = f"{ours[name]:.1f} GB/s, {ours[name] / rate - 1:+.1%}"
        yield f"`{name}`", measured, f"plain C: {rate:.1f} GB/s"


def overhead_rows(bench: Bench, target: str) -> Iterator[Row]:
    costs = {}
    for count in (1, 1, 1000, 10_000):  # the first warms the caches
        (bench.folder / "empty.py").write_text(EMPTY_CASES.format(count=count))
        (bench.folder / "test_empty.py").write_text(EMPTY_TESTS.format(count=count))
        pytest = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "test_empty.py"]
        ours = measure([GPUVET, "run", f"--target={target}", "empty.py"], bench.folder, bench.env)
        costs[count] = ours, measure(pytest, bench.folder)
    for count in (1000, 10_000):
        each = [
            1000 * (many.seconds - one.seconds) / (count - 1) for many, one in zip(costs[count], costs[1], strict=True)
        ]
        measured = f"{each[0]:.2f} ms, {costs[count][0].peak_mb:.0f} MB"
        yield f"an empty case, of {count}", measured, f"an empty pytest test: {each[1]:.2f} ms"
    ours, python = (
        median(measure(argv, bench.folder).seconds for _ in range(5))
        for argv in ([GPUVET, "--help"], [sys.executable, "-c", ""])
    )
    yield "`gpuvet --help`", f"{ours:.2f} s", f"Python alone: {python:.2f} s"


def rows(bench: Bench, gpu: bool, only: str | None) -> Iterator[Row]:
    if gpu:
        plain = str(bench.folder / "plain")
        subprocess.run(
            [nvcc.find() or sys.exit(nvcc.MISSING), "-O2", "-cudart=none", "-o", plain, HERE / "plain.c", "-lcuda"],
            check=True,
        )
        if only in (None, "times"):
            yield from time_rows(bench, plain)
        if only in (None, "rates"):
            yield from rate_rows(bench, plain)
    for part, part_rows in (("ssh", ssh_rows), ("fuzz", fuzz_rows), ("harness", overhead_rows)):
        if only in (None, part):
            yield from part_rows(bench, "local" if gpu else "software")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="of each warm run; the median is reported")
    parser.add_argument("--no-gpu", action="store_true", help="the parts that the software device can run")
    parser.add_argument("--only", choices=["times", "rates", "ssh", "fuzz", "harness"], help="one part of the table")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in, for their cases' times")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        bench = Bench(folder, args.repeats)
        print("| what | measured | baseline in the same run |\n|---|---|---|")
        for row in rows(bench, not args.no_gpu, args.only):
            print(f"| {' | '.join(row)} |", flush=True)
        unnamed = "no GPU" if args.no_gpu else "this machine's GPU"
        gpu = next(iter(bench.runs[0].facts.values())).gpu if bench.runs else unnamed
        print(f"\n{gpu}, {len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    main()
