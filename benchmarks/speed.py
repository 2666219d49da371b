"""Measures each figure of docs/speed.md beside its baseline, and prints the table.

python benchmarks/speed.py [--repeats N] [--no-gpu]

It needs the dev extra; with a GPU, also nvcc and sshd.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from measure import GPUVET, measure

from gpuvet import journal, nvcc

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))  # for its loopback sshd

Row = tuple[str, str, str, str]  # what, measured, baseline, goal
HOST_BYTES, DEVICE_BYTES = 64 << 20, 1 << 30  # as the programs that report bandwidth use
EMPTY_CASES = """
from gpuvet import Expected, program
@program(oracle=lambda data, n: [Expected("n", n)], cases={{"n": range({count})}})
def run(gpu, data, n):
    yield n
"""
EMPTY_TESTS = "import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test(n): pass\n"


class Bench:
    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder, self.repeats = folder, repeats
        self.env = {"XDG_CACHE_HOME": str(folder / "cache")}
        self.runs: list[journal.Run] = []

    def suite(self, *args: str, repeats: int = 0) -> float:
        """The median time of the whole command."""
        times = []
        for _ in range(repeats or self.repeats):
            out = self.folder / f"run{len(self.runs)}"
            times.append(measure([GPUVET, "run", f"--out={out}", *args], self.folder, self.env).seconds)
            self.runs.append(journal.read(out))
        return median(times)

    def processes(self) -> int:
        run = self.runs[-1]
        return sum(result.processes for result in (*run.probes.values(), *run.results()))

    def metric(self, name: str) -> float:
        local = [result for run in self.runs if "local" in run.facts for result in run.results()]
        return median(result.metrics[name].value for result in local if name in result.metrics)


def suite_rows(bench: Bench, plain: str) -> Iterator[Row]:
    bare = median(measure([plain], bench.folder).seconds for _ in range(7))

    def row(what: str, seconds: float, goal: str) -> Row:
        count = bench.processes()
        baseline = f"{count} processes x {bare:.2f} s = {count * bare:.1f} s"
        return what, f"{seconds:.1f} s, {seconds / (count * bare):.2f}x", baseline, goal

    yield row("smoke level, cold cache", bench.suite("--target=local", "--level=smoke", repeats=1), "9 s")
    yield row("smoke level", bench.suite("--target=local", "--level=smoke"), "6 s")
    yield row("standard level, cold cache", bench.suite("--target=local", repeats=1), "")
    local = bench.suite("--target=local")
    yield row(f"standard level, {len(bench.runs[-1].plan)} cases", local, "19 s, 1.5x")
    yield row("standard level, `--isolate run`", bench.suite("--target=local", "--isolate=run"), "8 s")
    remote = over_ssh(bench)
    yield (
        "standard level over loopback SSH",
        f"{remote:.1f} s, {remote / local:.2f}x",
        f"`local`: {local:.1f} s",
        "1.15x",
    )


def over_ssh(bench: Bench) -> float:
    from sshd import Server

    server = Server(bench.folder)
    try:
        (bench.folder / "known").write_text(f"{server.name} {server.keys['ed25519']}")
        (bench.folder / "gpuvet.toml").write_text(
            f"[targets.vm]\nkind = 'ssh'\nhost = '127.0.0.1'\nport = {server.port}\nidentity_file = 'id'\n"
            f"known_hosts = 'known'\npython = '{sys.executable}'\nworkdir = '{bench.folder}/cache/gpuvet'\n"
            f"env = {{ LD_LIBRARY_PATH = '{os.environ.get('LD_LIBRARY_PATH', '')}' }}"
        )
        return bench.suite("--target=vm")  # provisioned: it shares the files that `local` was sent
    finally:
        server.process.terminate()
        server.process.wait()


def metric_rows(bench: Bench, plain: str) -> Iterator[Row]:
    facts = bench.runs[0].facts["local"]
    units, kilohertz = facts.attributes["MULTIPROCESSOR_COUNT"], facts.attributes["CLOCK_RATE"]
    lanes = 64 if facts.capability <= 80 else 128
    peak, fma = units * lanes * 2 * kilohertz / 1e9, bench.metric("fma_fp32")
    ceiling = f"{units} x {lanes} x 2 x {kilohertz / 1e6:.2f} GHz = {peak:.1f}"
    yield "`fma_bench`", f"{fma:.1f} TFLOP/s, {fma / peak:.1%}", ceiling, "95%"

    printed = subprocess.check_output([plain, str(HOST_BYTES), str(DEVICE_BYTES)], text=True)
    samples = [line.split() for line in printed.splitlines()]
    rates = {name: median(float(rate) for kind, rate in samples if kind == name) for name, _ in samples}
    for name in ("scrub_fill", "scrub_verify"):
        ours, copy = bench.metric(name), rates["device_copy"]
        yield f"`{name}`", f"{ours:.0f} GB/s, {ours / copy:.1%}", f"device copy: {copy:.0f} GB/s", "95%"
    for name, rate in rates.items():
        ours = bench.metric(name)
        yield f"`{name}`", f"{ours:.1f} GB/s, {ours / rate - 1:+.1%}", f"plain C: {rate:.1f} GB/s", "within 3%"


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
        yield f"an empty case, of {count}", measured, f"an empty pytest test: {each[1]:.2f} ms", "3 ms, 300 MB"
    ours, python = (
        median(measure(argv, bench.folder).seconds for _ in range(5))
        for argv in ([GPUVET, "--help"], [sys.executable, "-c", ""])
    )
    yield "`gpuvet --help`", f"{ours:.2f} s", f"Python alone: {python:.2f} s", "0.3 s"


def rows(bench: Bench, gpu: bool) -> Iterator[Row]:
    if gpu:
        plain = str(bench.folder / "plain")
        subprocess.run(
            [nvcc.find() or sys.exit(nvcc.MISSING), "-O2", "-cudart=none", "-o", plain, HERE / "plain.c", "-lcuda"],
            check=True,
        )
        yield from suite_rows(bench, plain)
        yield from metric_rows(bench, plain)
    yield from overhead_rows(bench, "local" if gpu else "software")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="of each warm run; the median is reported")
    parser.add_argument("--no-gpu", action="store_true", help="only the harness's own cost")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in, for their cases' times")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).absolute()
        folder.mkdir(exist_ok=True)
        bench = Bench(folder, args.repeats)
        print("| what | measured | baseline in the same run | goal |\n|---|---|---|---|")
        for row in rows(bench, not args.no_gpu):
            print(f"| {' | '.join(row)} |", flush=True)
        gpu = bench.runs[0].facts["local"].gpu if bench.runs else "no GPU"
        print(f"\n{gpu}, {len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    main()
