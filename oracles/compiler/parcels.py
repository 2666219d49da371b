"""A kernel made small, for the fuzzer to send: its expected values are left out, and a digest a routine stands in."""

import base64
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuvet.oracles.compiler.kernel import Kernel, Register, build
from gpuvet.oracles.compiler.routine import Routine
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.data import Array
from gpuvet.oracles.results import digest


def digests(settled: Array, outputs_each: Sequence[int]) -> list[str]:
    return [digest(rows) for rows in np.split(settled, list(itertools.accumulate(outputs_each))[:-1])]


def pack(routines: Sequence[Routine]) -> dict[str, Any]:
    kernel, outputs_each = build(routines, BLOCK), [len(routine.outputs) for routine in routines]
    return {
        "ptx": kernel.ptx,
        "inputs": base64.b64encode(zlib.compress(np.array([one.bits for one in kernel.inputs]).tobytes(), 1)).decode(),
        "outputs": [one.name for one in kernel.outputs],
        "open": np.packbits([one.open for one in kernel.outputs]).tobytes().hex(),
        "outputs_each": outputs_each,
        "digests": digests(kernel.expected(), outputs_each),
    }


def unpack(parcel: dict[str, Any]) -> Kernel:
    """It can be run, and its outputs settled."""
    inputs = np.frombuffer(zlib.decompress(base64.b64decode(parcel["inputs"])), np.uint64).reshape(-1, BLOCK)
    unsaid = np.unpackbits(np.frombuffer(bytes.fromhex(parcel["open"]), np.uint8)).view(bool).reshape(-1, BLOCK)
    outputs = [Register(name, row, row) for name, row in zip(parcel["outputs"], unsaid, strict=True)]
    return Kernel(parcel["ptx"], [Register("", row, row) for row in inputs], outputs)
