"""The smoke level on many software targets at once: time, and the host's memory for each.

python benchmarks/many_targets.py [COUNT]
"""

import os
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from measure import GPUVET, measure

from gpuvet import journal


def host_megabytes(pid: int) -> float:
    """Proportional memory of a process's descendants, down to where a target begins its own session."""
    total = 0.0
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                if os.getsid(child) == os.getsid(0):
                    size = re.search(r"^Pss: +(\d+)", Path(f"/proc/{child}/smaps_rollup").read_text(), re.MULTILINE)
                    total += host_megabytes(child) + (int(size[1]) / 1024 if size else 0)
    return total


def run(count: int, folder: Path) -> str:
    samples, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            samples.append(host_megabytes(os.getpid()))

    threading.Thread(target=sample, daemon=True).start()
    out = Path(tempfile.mkdtemp(dir=folder))
    cost = measure(
        [GPUVET, "run", *["--target=software"] * count, "--level=smoke", "-n", "auto", f"--out={out}"], folder
    )
    done.set()
    cases, peak = len(journal.read(out).results()), max(samples)
    time = f"{cost.seconds:.1f} s | {cost.seconds / count:.1f} s"
    return f"| {count} | {cases} | {time} | {peak:.0f} MB | {peak / count:.0f} MB |"


def main() -> None:
    print("| targets | cases | time | a target | host memory | a target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        run(1, Path(folder))  # warms the cache
        for count in (1, int(sys.argv[1]) if sys.argv[1:] else 16):
            print(run(count, Path(folder)), flush=True)
    print(f"\n{len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    main()
