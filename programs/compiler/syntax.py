"""The driver's parser: the comments, directives, literals and declarations that PTX allows."""

from collections.abc import Iterator
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.compiler.syntax import SPELLINGS, result, spelled
from gpuvet.programs.support import images


@program(oracle=result, cases={"spelling": SPELLINGS}, needs=["jit", "libcuda"])
def run(gpu: Gpu, data: Data, spelling: str) -> Iterator[Any]:
    """One kernel loads and computes the same, however it is written."""
    module = images.module(gpu, spelled(spelling).encode() + b"\0")
    yield images.run(gpu, module, "spelled", gpu.upload(data.bits("v", 1)))
