"""What a million calls cost to record and to compare, with a driver that does next to nothing. It needs no GPU.

python benchmarks/long_trace.py
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from cuda import pathfinder
from measure import GPUVET, measure

from gpuvet.trace.folder import read

SOURCES = Path(__file__).parents[1] / "tests/trace"
MOST_SECONDS, MOST_MB = 10, 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="three in four are queries, as in PyTorch")
    calls = str(parser.parse_args().calls)
    with tempfile.TemporaryDirectory() as name:
        folder, cc = Path(name), ["cc", "-w", "-O1", f"-I{pathfinder.find_nvidia_header_directory('cudart')}"]
        driver = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", SOURCES / "queueing_libcuda.c"]
        subprocess.run([*cc, *driver, "-o", "libcuda.so.1"], cwd=folder, check=True)
        subprocess.run([*cc, SOURCES / "application.c", "libcuda.so.1", "-o", "app"], cwd=folder, check=True)
        trace, env = [GPUVET, "trace", "--target=local"], {"LD_LIBRARY_PATH": name}
        measure([*trace, "--out=first", "--runs=1", "--", "./app"], folder, env)  # builds the tracer
        first = measure([*trace, "--out=reference", "--", "./app", calls], folder, env)
        cost = measure([*trace, "--out=again", "--against=reference", "--", "./app", calls], folder, env)
        running = read(folder / "again").manifest.runs[0].seconds
    print(f"recording three runs and merging them: {first.seconds:.1f} s, {first.peak_mb:.0f} MB")
    print(
        f"recording one and comparing it: {cost.seconds:.1f} s, {cost.peak_mb:.0f} MB; the command took {running:.1f} s"
    )
    sys.exit(cost.seconds - running > MOST_SECONDS or cost.peak_mb > MOST_MB)


if __name__ == "__main__":
    main()
