"""A saved kernel as a script for the C emitter."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuvet.diagnose import emit
from gpuvet.diagnose.script import Step, call, opening
from gpuvet.oracles.compiler.kernel import ENTRY, Kernel, mask
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.mismatch import DEVICE_POISON


def source(kernel: Kernel, comments: Sequence[str]) -> emit.Source:
    inputs = np.array([one.bits for one in kernel.inputs], np.uint64).tobytes()
    size, block = len(inputs) + 8 * kernel.threads * len(kernel.outputs), min(kernel.threads, BLOCK)
    steps = [
        *opening(),
        *_loading(kernel),
        call("cuModuleGetFunction", "module", {"hex": ENTRY.encode().hex()}, made="kernel"),
        call("cuMemAlloc", size, made="slots"),
        call("cuMemsetD8", "slots", DEVICE_POISON, size),
        *[call("cuMemcpyHtoD", "slots", {"hex": inputs.hex()}, len(inputs))] * bool(inputs),
        call("cuLaunchKernel", "kernel", kernel.threads // block, 1, 1, block, 1, 1, 0, 0, [{"word": "slots"}], 0),
        Step("pages", {"size": size, "offset": 0}, {"pages": "results"}),
        call("cuMemcpyDtoH", "results", "slots", size),
        *_checks(kernel, len(inputs)),
    ]
    layout = "The kernel's parameter points to 8 bytes a thread for each input, and then for each output."
    return emit.source(steps, [*comments, layout])


def _loading(kernel: Kernel) -> Iterator[Step]:
    ptx = f"// made by gpuvet\n{kernel.ptx}\0".encode()
    if kernel.linked:
        yield call("cuLinkCreate", 0, 0, 0, made="linker")
        yield call("cuLinkAddData", "linker", "CU_JIT_INPUT_PTX", {"hex": ptx.hex()}, len(ptx), 0, 0, 0, 0)
        yield call("cuLinkComplete", "linker", made="cubin")
    yield call("cuModuleLoadData", "cubin" if kernel.linked else {"hex": ptx.hex()}, made="module")


def _checks(kernel: Kernel, start: int) -> Iterator[Step]:
    """Of each value that the PTX manual does not leave open."""
    for row, (output, right) in enumerate(zip(kernel.outputs, kernel.expected(), strict=True)):
        size = mask(output.name).bit_length() // 8
        for thread in np.flatnonzero(~output.open).tolist():
            at, data = start + 8 * (row * kernel.threads + thread), right[thread].tobytes()[:size]
            yield Step("check", {"at": f"results+{at}", "size": size, "data": {"hex": data.hex()}})
