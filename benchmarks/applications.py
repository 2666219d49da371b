"""Real applications under `gpuvet trace`: what it costs, whether each agrees with itself, and whether faults are named.

python benchmarks/applications.py --out DIR [--rounds 10] [--jobs 4] [APPLICATION ...]

It runs on this machine's GPU, and needs PyTorch, CuPy, JAX and nvcc. It exits 1 if a goal is missed.
"""

import argparse
import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import GPUVET, measure

from gpuvet.suite.catalog import BUILT_IN
from gpuvet.trace import folder

JOBS = Path(__file__).with_name("jobs").absolute()
MOST = {"with digests": 1.5, "without": 1.1}  # times the bare time
FAULTS = {
    "runtime-download-short": "cuMemcpyDtoH",
    "runtime-upload-short": "cuMemcpyHtoD",
    "runtime-device-copy-short": "cuMemcpyDtoD",
    "runtime-grid-loses-last-block": "cuLaunchKernel<",
    "runtime-graph-launch-lost": "cuGraphLaunch",
}


def command_for(name: str, out: Path) -> list[str]:
    if name != "runtime":
        return [sys.executable, str(JOBS / f"with_{name}.py")]
    source = BUILT_IN / "runtime/api.cu"
    subprocess.run(["nvcc", "-arch=native", f"-I{BUILT_IN}/include", source, "-o", out / "api"], check=True)
    return [str(out / "api")]


def trace(out: Path, command: list[str], *options: str) -> tuple[int, str]:
    argv = [GPUVET, "trace", "--target=local", f"--out={out}", *options, "--", *command]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    out.with_suffix(".log").write_text(done.stdout)
    return done.returncode, done.stdout


def costs(out: Path, command: list[str]) -> bool:
    """It leaves the reference that the rest is held to."""
    bare, met = statistics.median(measure(command, out).seconds for _ in range(3)), True
    for mode, name, options in (("with digests", "pytorch", []), ("without", "pytorch-no-waits", ["--no-waits"])):
        print(trace(out / name, command, *options)[1], end="")
        ratio = statistics.median(run.seconds for run in folder.read(out / name).manifest.runs) / bare
        print(f"{mode}: {ratio:.2f}x the bare {bare:.2f} s (the goal is {MOST[mode]}x)", flush=True)
        met &= ratio <= MOST[mode]
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="APPLICATION", default=["pytorch", "cupy", "runtime", "jax"])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    (out := options.out.absolute()).mkdir(parents=True)
    commands = {name: command_for(name, out) for name in options.names}
    met = "pytorch" not in commands or costs(out, commands["pytorch"])

    def held(name: str, label: object, *more: str) -> tuple[int, str]:
        return trace(out / f"{name}-{label}", commands[name], f"--against={out / name}", *more)

    with ThreadPoolExecutor(options.jobs) as pool:
        others = [name for name in commands if name != "pytorch"]
        for name, (_, said) in zip(others, pool.map(lambda n: trace(out / n, commands[n]), others), strict=True):
            print(f"{name}:\n{said}", end="", flush=True)
        faults = {
            fault: pool.submit(held, "pytorch", fault, f"--inject={fault}") for fault in FAULTS if "pytorch" in commands
        }
        rounds = {
            name: [pool.submit(held, name, n) for n in range(1 if name == "jax" else options.rounds)]
            for name in commands
        }
        for fault, future in faults.items():
            status, said = future.result()
            first = re.search(r"first difference at call [^:]*: (.*)", said)
            met &= (named := status == 1 and bool(first and first[1].startswith(FAULTS[fault])))
            print(f"{'named ' if named else 'MISSED'} {fault}: {first[0][:200] if first else said}", flush=True)
        for name, futures in rounds.items():
            results = [future.result() for future in futures]
            print(
                f"{name} agrees {sum(not status for status, _ in results)} times of {len(results)}:\n{max(results)[1]}"
            )
            met &= max(results)[0] == 0 or (name == "jax" and max(results)[0] == 5)  # JAX differs from itself
    sys.exit(not met)


if __name__ == "__main__":
    main()
