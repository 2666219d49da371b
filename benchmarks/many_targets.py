"""One command on many targets over loopback SSH, of which six are odd: time, the host's memory, and who is named.

python benchmarks/many_targets.py [COUNT [FOLDER]]

It needs sshd, and starts with an empty build cache. FOLDER keeps the config, the run and the reports.
It fails unless just the odd ones are named, in under 2 GB.
"""

import argparse
import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from measure import GPUVET

from gpuvet import journal

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from sshd import Server

# Each kind of odd machine, and words that the report must have for it.
ODD = {
    "memory": "memory 0.5 GiB, not 1.0 GiB",
    "multiprocessors": "multiprocessors 1, not 2",
    "model": "gpu another model",
    "slow": "slower in p2/fma_bench.throughput",
    "wrong": "wrong, not pass",
    "dead": "cannot reach",
}
CASES = ["bringup/ladder", "p2/seq5", "p2/fma_bench", "memory/allocations.alloc_free"]
WORKERS, MOST_MEGABYTES = 16, 2000
CONFIG = """\
[targets.lab]
kind = "ssh"
hosts = "[001-{count:03}]"
name = "vm{{host}}"
host = "127.0.0.1"
port = {port}
identity_file = "sshd/id"
known_hosts = "known_hosts"
ssh_config = "/dev/null"
device = "software"
kernel_log = false
python = "{python}"
workdir = "{scratch}/{{host}}"
env = {{ PYTHONPATH = "{changes}" }}
"""


def resident(pid: int) -> Iterator[tuple[str, float, float]]:
    """Of a process and its descendants, `ssh` among them: the program, and the megabytes of its own and of files."""
    with suppress(OSError, KeyError):  # it may have ended
        status = Path(f"/proc/{pid}/status").read_text()
        sizes = {kind: int(size) * 1024 / 1e6 for kind, size in re.findall(r"Rss(\w+):\s+(\d+)", status)}
        yield str(Path(f"/proc/{pid}/exe").readlink()), sizes["Anon"] + sizes["Shmem"], sizes["File"]
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from resident(int(child))


def megabytes(pid: int) -> tuple[float, float]:
    """What the host gives, with a program's libraries once; and the sum of RSS, with them in each process."""
    processes = sorted(resident(pid), key=lambda process: process[2])
    libraries = {program: files for program, _, files in processes}  # the largest of each
    own = sum(own for _, own, _ in processes)
    return own + sum(libraries.values()), own + sum(files for *_, files in processes)


def watch(argv: list[str], folder: Path, log: str) -> tuple[float, float, float]:
    """Its seconds, and the peaks of its megabytes."""
    start, samples = time.perf_counter(), [(0.0, 0.0)]
    with (folder / log).open("w") as output:
        process = subprocess.Popen([GPUVET, *argv], cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            samples.append(megabytes(process.pid))
            time.sleep(0.2)
    if process.returncode != 1:
        sys.exit(f"gpuvet {argv[0]} exited with {process.returncode}:\n{(folder / log).read_text()[-5000:]}")
    return time.perf_counter() - start, max(used for used, _ in samples), max(rss for _, rss in samples)


def run(count: int, folder: Path, scratch: str) -> bool:
    odd = {f"{number:03}": kind for number, kind in zip(random.sample(range(1, count + 1), len(ODD)), ODD, strict=True)}
    (folder / "sshd").mkdir(parents=True)
    os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
    server = Server(folder / "sshd", f"MaxStartups={4 * WORKERS}")
    try:
        with socket.create_server(("127.0.0.1", 0)) as dead:  # it never answers
            changes = Path(__file__).with_name("odd_machines").absolute()
            text = CONFIG.format(count=count, port=server.port, python=sys.executable, scratch=scratch, changes=changes)
            for host, kind in odd.items():
                key = f"port = {dead.getsockname()[1]}" if kind == "dead" else f'env.ODD = "{kind}"'
                text += f"per_host.{host}.{key}\n"
            (folder / "gpuvet.toml").write_text(text)
            (folder / "known_hosts").write_text(f"{server.name} {server.keys['ed25519']}")
            # All the machines share this one's cores, so each is given longer.
            options = ["--target=vm*", f"-n{WORKERS}", "--timeout-scale=4", "--out=run"]
            seconds, peak, rss = watch(["run", *options, *CASES], folder, "run.txt")
    finally:
        server.stop()
    _, report_peak, _ = watch(["report", "run", "--json=report.json", "--html=report.html"], folder, "report.txt")
    report, peak = (folder / "report.txt").read_text(), max(peak, report_peak)
    named = {each["target"]: each["why"] for each in json.loads((folder / "report.json").read_text())["outliers"]}
    found = sum(ODD[kind] in named.pop(f"vm{host}", "") for host, kind in odd.items())
    print(report)
    print("| targets | results | time | host memory | sum of RSS | lines of report | odd ones named | others named |")
    print("|---" * 8 + "|")
    cost = f"{len(journal.read(folder / 'run').results()):,} | {seconds:.0f} s | {peak:,.0f} MB | {rss:,.0f} MB"
    print(f"| {count} | {cost} | {len(report.splitlines())} | {found} of {len(ODD)} | {len(named)} |")
    print(f"\n{len(os.sched_getaffinity(0))} cores")
    return found == len(ODD) and not named and peak < MOST_MEGABYTES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", nargs="?", type=int, default=200)
    parser.add_argument("folder", nargs="?", type=Path)
    args = parser.parse_args()
    count = args.count
    if not 12 <= count <= 999:
        sys.exit("COUNT must be from 12 to 999")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder.absolute() if args.folder else Path(scratch, "host")
        sys.exit(0 if run(count, folder, scratch) else 1)


if __name__ == "__main__":
    main()
