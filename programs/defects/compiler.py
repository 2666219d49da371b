"""The few lines of PTX that show each known defect of NVIDIA's compiler, given to the driver's JIT."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Gpu, program
from gpuvet.oracles.defects.compiler import CHAINS, Chain, result

_MODULE = """.version 8.0
.target sm_{sm}
.address_size 64
.visible .entry chain(.param .u64 words)
{{
.reg .b64 words_at;
.reg .b32 r, {registers};
ld.param.u64 words_at, [words];
{loads}
{body}
st.volatile.global.b32 [words_at], r;
ret;
}}
"""


def module_text(chain: Chain) -> str:
    """Word 0 takes the result, and the inputs follow it."""
    loads = [f"ld.volatile.global.b32 {name}, [words_at+{4 * at}];" for at, name in enumerate(chain.inputs, 1)]
    return _MODULE.format(registers=", ".join(chain.inputs), loads="\n".join(loads), body=chain.ptx, sm=chain.sm)


def _needs(params: dict[str, Any]) -> list[str]:
    return ["jit", f"sm_{sm}"] if (sm := CHAINS[params["chain"]].sm) >= 70 else ["jit"]


@program(oracle=result, cases={"chain": list(CHAINS)}, needs=_needs)
def run(gpu: Gpu, data: Data, chain: str) -> Iterator[Any]:
    """A chain of instructions that a release of NVIDIA's compiler gets wrong gives what the PTX manual says."""
    row = CHAINS[chain]
    words = gpu.alloc(1 + len(row.inputs), np.int32)
    gpu.cu.cuMemcpyHtoD(words[1:], np.array(list(row.inputs.values())).astype(np.int32), 4 * len(row.inputs))
    module = gpu.cu.cuModuleLoadData(module_text(row).encode() + b"\0")
    gpu.defer(gpu.cu.cuModuleUnload, module)
    argument = np.array([words.ptr], np.uint64)
    arguments = np.array([argument.ctypes.data], np.uint64)
    gpu.cu.cuLaunchKernel(gpu.cu.cuModuleGetFunction(module, b"chain"), 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0)
    yield gpu.download(words)[0]
