"""Whether the host's memory stays flat during a soak, and when a far longer one is reported.

python benchmarks/soak.py [--target NAME] [--duration TIME] [--results N] [CASE...]

With no CASE it runs brief cases of its own, of which one fails in every seventh round.
It fails if the memory grows by 1 MB late in the soak, or by 5 MB with the longer journal.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from measure import GPUVET

from gpuvet import journal

SOAK_GROWTH, REPORT_GROWTH = 1, 5  # MB at most
PROGRAM = """\
from gpuvet import Expected, program

def oracle(data, n):
    yield Expected("x", data.bits("x", 100))

@program(oracle=oracle, cases={"n": range(100)})
def run(gpu, data, n):
    print("seed", data.seed)
    gpu.metric("level", 100 + data.seed % 5, "us")
    yield gpu.download(gpu.upload(data.bits("y" if n == 99 and data.seed % 7 == 0 else "x", 100)))
"""


def memory(argv: list[str], folder: Path, field: str) -> list[float]:
    """That field of the status of gpuvet's own process, in megabytes, ten times a second."""
    samples = []
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([GPUVET, *argv], cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(OSError):
                if size := re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text(), re.M):
                    samples.append(int(size[1]) * 1024 / 1e6)
            time.sleep(0.1)
        output.seek(0)
        if "\nsoak of " not in f"\n{(text := output.read())}" or "unfinished" in text:
            sys.exit(f"gpuvet {argv[0]} did not get through a soak:\n{text[-5000:]}")
    return samples


def stretch(run: Path, into: Path, results: int) -> None:
    """Writes the run's journal with its rounds over and over, until it has that many results."""
    [soak] = journal.read(run).soaks.values()
    events = [journal.decode(line) for line in (run / journal.NAME).read_bytes().splitlines()]
    rounds = [event for event in events if isinstance(event, journal.Started | journal.Finished)]
    last = events.index(rounds[-1])
    encode = msgspec.json.Encoder().encode_lines
    with into.open("wb") as file:
        file.write(encode(events[: last + 1]))
        for _ in range(results // soak.count):
            for event in rounds:
                keyed = event.result if isinstance(event, journal.Finished) else event
                keyed.key = keyed.key._replace(round=keyed.key.round + soak.rounds)
                if isinstance(event, journal.Finished):
                    event.elapsed += soak.elapsed
            file.write(encode(rounds))
        file.write(encode(events[last + 1 :]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="software", help="software, local or an ssh:// address")
    parser.add_argument("--duration", default="3m")
    parser.add_argument("--results", type=int, default=1_000_000, help="in the longer journal")
    parser.add_argument("cases", nargs="*", metavar="CASE", default=["brief.py"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "brief.py").write_text(PROGRAM)
        options = [f"--target={given.target}", f"--duration={given.duration}", "--out=run", "--junitxml=run.xml"]
        samples = memory(["run", *options, *given.cases], folder, "VmRSS")
        fifth = len(samples) // 5
        fifths = [max(samples[part * fifth :][:fifth]) for part in range(5)]
        [soak] = journal.read(folder / "run").soaks.values()
        shown = ", ".join(f"{size:.1f}" for size in fifths)
        print(f"soak of {soak.rounds:,} rounds, {soak.count:,} results; the peak in each fifth: {shown} MB")
        stretch(folder / "run", folder / "long.jsonl", given.results)
        peaks = []
        for path in (folder / "run" / journal.NAME, folder / "long.jsonl"):
            start = time.perf_counter()
            reports = ["--html=report.html", "--json=report.json", "--junit=report.xml"]
            peaks.append(max(memory(["report", str(path), *reports], folder, "VmHWM")))
            seconds, [soak] = time.perf_counter() - start, journal.read(path).soaks.values()
            size = f"{soak.count:,} results, a journal of {path.stat().st_size / 1e6:,.0f} MB"
            print(f"report of {size}: {peaks[-1]:.0f} MB, {seconds:.0f} s")
    sys.exit(fifths[-1] - max(fifths[:3]) > SOAK_GROWTH or peaks[1] - peaks[0] > REPORT_GROWTH)


if __name__ == "__main__":
    main()
