from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 1024
STAMP = 0x5EED1234
PRIMES = np.array([2, 3, 5, 7, 11, 13, 17, 19], np.uint32)
SQUARES = np.array([1, 4, 9, 16], np.uint32)
ODD, LARGE, BANK = 13, 70_001, 16_000
FIRST_VALUES: dict[str, Array] = {
    "counter": np.array([7], np.uint32),
    "primes": PRIMES,
    "odd": np.zeros(ODD, np.uint8),
    "large": np.zeros(LARGE, np.uint32),
    "squares": SQUARES,
    "bank": np.zeros(BANK, np.uint32),
}
BANK_ROUNDS = 4
RELOADS = 60


def stamps(data: Data, n: int) -> list[int]:
    """All have ten digits, as STAMP has, so that a patched image keeps its length."""
    return data.ints("stamps", n, 10**9, 2**31).tolist()


def _ticked(*keys: int) -> Array:
    return step(FIRST_VALUES["counter"], *keys)


def loaded(data: Data, by: str, image: str) -> Iterator[Expected]:
    x = data.bits("x", (N // 256, 256))[:, ::-1].ravel()
    quotient = (x >> np.uint32(8)).astype(np.float32) / PRIMES[x % 8].astype(np.float32)
    yield Expected("mixture", step(quotient.view(np.uint32) + x // PRIMES[4] + np.resize(SQUARES, N), STAMP))


def first_value(data: Data, variable: str) -> Iterator[Expected]:
    yield Expected("size", FIRST_VALUES[variable].nbytes)
    yield Expected("first_value", FIRST_VALUES[variable].view(np.uint8))


def variables(data: Data, through: str) -> Iterator[Expected]:
    yield Expected("large", step(data.bits("large", LARGE), 5))
    yield Expected("odd", data.bits("odd", ODD, np.uint8) + np.uint8(5))
    yield Expected("neighbour", PRIMES)


def constants(data: Data, copy: str) -> Iterator[Expected]:
    for turn, bank in enumerate(data.bits("bank", (BANK_ROUNDS, BANK))):
        yield Expected("bank", bank, turn=turn)


def side_by_side(data: Data, modules: int) -> Iterator[Expected]:
    keys = stamps(data, modules)
    yield Expected("first_ticks", np.concatenate([_ticked(key) for key in keys]))
    yield Expected("after_unloading_half", np.concatenate([_ticked(key, key) for key in keys[1::2]]))


def reloaded(data: Data, times: int) -> Iterator[Expected]:
    yield Expected("first_ticks", np.concatenate([_ticked(key) for key in stamps(data, times)]))


def recycled(data: Data) -> Iterator[Expected]:
    yield from loaded(data, "cuModuleLoadData", "code")
    yield Expected("first_ticks", np.resize(_ticked(STAMP), RELOADS))
    yield Expected("read_bank", np.zeros(RELOADS, np.uint32))


def unload_leak(data: Data, by: str) -> Iterator[Expected]:
    yield Expected("leak", "none")


def library_kernel(data: Data) -> Iterator[Expected]:
    yield Expected("ticks", np.concatenate([_ticked(*[STAMP] * n) for n in (1, 2, 3)]))
    yield Expected("cuLibraryGetGlobal", _ticked(STAMP, STAMP, STAMP))
    yield Expected("cuKernelGetLibrary", True)
    yield Expected("cuKernelGetAttribute", 1024)
    yield Expected("cuKernelSetAttribute", 4096)


def managed_variable(data: Data) -> Iterator[Expected]:
    yield Expected("size", 4)
    yield Expected("first_value", FIRST_VALUES["counter"])
    yield Expected("ticked", step(data.bits("counter", 1), STAMP))


def listed(data: Data, through: str) -> Iterator[Expected]:
    yield Expected("names", "gpuvet_canary+gpuvet_stall+mixture+read_bank+step+step_globals+tick")
    yield Expected("offsets_and_sizes_of_step", "0:8+8:8+16:4+24:8")
