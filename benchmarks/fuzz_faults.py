"""For each injected fault in a call that the fuzzer makes: how soon it is found, and how short it becomes.

python benchmarks/fuzz_faults.py --target local [FAULT ...]

It exits 1 if one is not found, or needs no history and stays longer than ten calls.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import GPUVET

from gpuvet import journal
from gpuvet.guest_runner.faults import FAULTS
from gpuvet.oracles.fuzz.steps import CALLS, driver_call
from gpuvet.result import DRIVER_FAULTS

SHORT = 10  # calls
GENERATED = set(map(driver_call, CALLS))
# In those calls too, but out of reach of the fuzzer's sequences. They are run only if named.
BEYOND = {
    "needs a bad call or a faulting kernel": "device-fault-reported-once misaligned-called-illegal "
    "device-assert-swallowed bad-launch-accepted bad-free-accepted bad-async-copy-accepted "
    "out-of-memory-called-unknown out-of-memory-lingers",
    "needs gigabytes": "device-copy-size-wraps fill-count-is-signed",
    "leaks, and changes no byte": "large-free-leaks pooled-free-leaks",
    "loses printed text, and changes no byte": "printf-cut-at-4k",
    "needs a kernel that would keep the fuzzer's module from loading before CUDA 12.1": "parameter-cut-at-4k",
    "is in the runtime API": " ".join(name for name, fault in FAULTS.items() if fault.native),
    "needs the long use or the second thread of a contract check": "pooled-frees-never-credited "
    "pooled-slots-never-reused pop-clears-other-threads",
    "was written for the contract checks": " ".join(
        name for name, fault in FAULTS.items() if fault.area in ("crossings", "blind_first", "blind_second")
    ),
}


def fuzz(options: argparse.Namespace, folder: Path, *more: str) -> journal.Run:
    given = [f"--target={options.target}", f"--seed={options.seed}", f"--out={folder}"]
    given += [f"--config={options.config}"] if options.config else []
    given += ["--keep-open"] if options.keep_open else []
    done = subprocess.run([GPUVET, "fuzz", *given, *more], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or done.stderr:
        sys.exit(done.stdout + done.stderr)
    return journal.read(folder)


def measure(options: argparse.Namespace, folder: Path, name: str) -> bool:
    fault = FAULTS[name]
    shrink = min(options.shrink_seconds, options.history_seconds) if fault.history else options.shrink_seconds
    limits = [f"--seconds={options.seconds}", f"--shrink-seconds={shrink}"]
    if fault.stalls:
        limits.append("--timeout-scale=0.2")  # or the wait for a hang would take all of the time
    start = time.monotonic()
    results = fuzz(options, folder / name, f"--inject={name}", *limits).results()
    last, fired = results[-1], any(result.fired for result in results)
    if met := fired and last.outcome in DRIVER_FAULTS:
        seconds = sum(result.seconds for result in results)
        size = next(line for line in last.details if " driver calls" in line)
        words = f"{last.outcome:5} in {seconds:4.1f} s, done in {time.monotonic() - start:5.1f} s: {size}"
        met = fault.history or last.metrics["shrunk_to"].value <= SHORT
        words += " (it needs history)" if fault.history else "" if met else " TOO LONG"
    else:
        words = f"NOT FOUND: {last.summary or ('fired, unseen' if fired else 'never fired')}"
    print(f"{name:44} {words}", flush=True)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", help="default: all in the calls that the fuzzer makes")
    parser.add_argument("--target", required=True)
    parser.add_argument("--config")
    parser.add_argument("--keep-open", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side on one GPU are far slower")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--shrink-seconds", type=float, default=120)
    parser.add_argument("--history-seconds", type=float, default=15, help="the most for a fault that needs history")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    if unknown := set(options.faults) - FAULTS.keys():
        parser.error(f"{min(unknown)} is not a fault")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folder = options.out or Path(scratch)
        sound = fuzz(options, folder / "sound", "--seconds=0")
        if failed := [result for result in sound.results() if result.failed]:
            sys.exit(f"with no fault: {failed[0].summary}")
        features = sound.facts[options.target].features
        names = options.faults or [
            name
            for name, fault in FAULTS.items()
            if GENERATED & set(fault.calls) and all(features[feature] for feature in fault.needs)
        ]
        for why, beyond in () if options.faults else BEYOND.items():
            for name in [name for name in beyond.split() if name in names]:
                print(f"{name:44} NOT TRIED: it {why}")
                names.remove(name)
        met = sum(pool.map(lambda name: measure(options, folder, name), names))
    print(f"{met} of {len(names)} tried were found, and shrunk to {SHORT} calls unless they need history")
    sys.exit(met < len(names))


if __name__ == "__main__":
    main()
