"""The programs to which `gpuvet fuzz --kernels` hands its work."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuvet import Data, Gpu, program
from gpuvet.oracles.compiler import checks as oracle
from gpuvet.oracles.compiler import parcels as packed
from gpuvet.oracles.compiler import saved
from gpuvet.programs.compiler import jit


def trial(gpu: Gpu, data: Data, text: str, optimised: bool) -> Iterator[Any]:
    """Its process can live on after a wrong result."""
    kernel = saved.parse(text)
    yield jit.run(gpu, jit.code(gpu, data, kernel.ptx, kernel.linked, optimised), kernel, optimised)


def given(gpu: Gpu, data: Data, text: str, optimised: bool) -> Iterator[Any]:
    (found,) = trial(gpu, data, text, optimised)
    if differences := list(jit.differences(saved.parse(text), found)):
        raise jit.wrong(differences[0], differences[1:10])
    yield found


def hunt(gpu: Gpu, data: Data, parcels: list[dict[str, Any]], jobs: int) -> Iterator[Any]:
    """For speed, the host has run the models. It gets a digest of each routine's outputs."""
    digests: list[str] = []
    with ThreadPoolExecutor(jobs) as pool:
        codes = pool.map(lambda parcel: jit.code(gpu, data, parcel["ptx"], parcel["linked"]), parcels)
        for parcel, code in zip(parcels, codes, strict=True):
            digests += packed.digests(jit.run(gpu, code, packed.unpack(parcel)), parcel["outputs_each"])
    yield "+".join(digests)


for function, model in ((given, oracle.given), (trial, oracle.given), (hunt, oracle.hunt)):
    program(oracle=model, needs=["jit"])(function)
    vars(function)["gpuvet_specs"][0].cases.clear()  # the fuzzer makes their cases; the suite has none of them
