"""How many instructions a second `gpuvet fuzz --kernels` checks, in short programs and in long, and what it finds.

python benchmarks/fuzz_kernels.py --target local

It exits 1 if either rate is under 10,000.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import GPUVET

from gpuvet import journal

WANTED = 10_000  # instructions a second


def rate(length: str, arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [GPUVET, "fuzz", "--kernels", f"--length={length}", f"--out={folder}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1) or done.stderr:
            sys.exit(done.stdout + done.stderr)
        whole, *findings = journal.read(Path(folder)).results()
    if whole.outcome != "pass":
        sys.exit(done.stdout)
    measured = whole.metrics["instruction_rate"].value
    print(f"{length}: {whole.metrics['instructions'].value:,.0f} instructions, {measured:,.0f} a second")
    for found in findings:
        print(f"  after {found.metrics['found_after'].value:5.1f} s  {found.key.case}: {found.summary}")
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `gpuvet fuzz`.")
    parser.add_argument("--seconds", type=float, default=20)
    options, others = parser.parse_known_args()
    limits = [f"--seconds={options.seconds}", "--shrink-seconds=0.5"]
    rates = [rate(length, [*limits, *others]) for length in ("short", "long")]
    return int(min(rates) < WANTED)


if __name__ == "__main__":
    sys.exit(main())
