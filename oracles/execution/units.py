from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.results import Expected

BLOCK, THREADS, OPERANDS = 256, 8192, 512
_ROUNDED = ("add", "mul", "fma_remainder", "fma", "div", "sqrt")
FLOAT_OPERATIONS = {"float16": _ROUNDED[:4], "float32": _ROUNDED, "float64": _ROUNDED}
PRODUCTS = {"wmma": (16, 16, 16), "float16": (16, 8, 8), "int8": (8, 16, 8)}  # rows, inner length, columns
STAGED = (9, 128, 16)  # blocks, threads, bytes
MATRIX, WIDTH, TILE, TILES = (21, 80), 76, (8, 32), (3, 3)  # rows before columns


def atomic_words(data: Data, memory: str) -> Array:
    return data.bits("words", BLOCK if memory == "shared" else THREADS)


def atomic_start() -> Array:
    cells = np.zeros(16, np.uint64)
    cells[6] = cells[13] = 0xFFFFFFFF
    return cells


def atomics(data: Data, memory: str) -> Iterator[Expected]:
    words = atomic_words(data, memory)
    wide, total = words.astype(np.uint64), int(words.sum(dtype=np.uint64))
    wide |= wide << np.uint64(29)
    bits = int(np.bitwise_or.reduce(np.uint32(1) << words % np.uint32(29)))
    cells = {
        "atomicAdd": total % 2**32,
        "atomicSub": -total % 2**32,
        "atomicMin": min(0, int(words.view(np.int32).min())) % 2**32,
        "atomicMax": words.max(),
        "atomicXor": np.bitwise_xor.reduce(words),
        "atomicOr": bits,
        "atomicAnd": bits ^ 0xFFFFFFFF,
        "atomicInc": words.size % 101,
        "atomicAdd_64": wide.sum(),
        "atomicMax_64": wide.max(),
        "atomicAdd_float": np.float32((words % 256).sum()).view(np.uint32),
        "atomicAdd_double": np.float64(total).view(np.uint64),
        "atomicMax_signed": max(0, int(words.view(np.int32).max())),
        "atomicMin_unsigned": words.min(),
        "atomicMin_64": min(0, int((wide << np.uint64(3)).view(np.int64).min())) % 2**64,
        "atomicDec": -words.size % 101,
    }
    for name, value in cells.items():
        yield Expected(name, np.array([value], np.uint64), memory=memory)


def tickets(data: Data) -> Iterator[Expected]:
    yield Expected("atomicAdd", np.arange(THREADS, dtype=np.uint32))
    yield Expected("atomicExch", np.arange(THREADS + 1, dtype=np.uint32))
    yield Expected("atomicCAS_winners", 1)


def _mask(truths: Array) -> Array:
    """The last axis, of 32 lanes, as bits."""
    return (truths.astype(np.uint32) << np.arange(32, dtype=np.uint32)).sum(axis=-1, dtype=np.uint32)


def warps(data: Data) -> Iterator[Expected]:
    words, lane = data.bits("words", (THREADS // 32, 32)), np.arange(32)
    results = {
        "shfl": np.take_along_axis(words, (words % 32).astype(int), axis=1),
        "shfl_up": words[:, np.where(lane >= 3, lane - 3, lane)],
        "shfl_down": words[:, np.where(lane % 16 < 11, lane + 5, lane)],
        "shfl_xor": words.sum(axis=1, dtype=np.uint32),
        "ballot": _mask(words & 1),
        "any": (words % 32 == 0).any(axis=1),
        "all": (words % 32 != 0).all(axis=1),
        "syncthreads_count": (words & 1).reshape(-1, BLOCK).sum(axis=1),
    }
    for name, result in results.items():
        yield Expected(name, np.repeat(result, THREADS // result.size).astype(np.uint32))


def match(data: Data) -> Iterator[Expected]:
    values = data.bits("words", (THREADS // 32, 32)) % 5
    yield Expected("match_any", _mask(values[:, :, None] == values[:, None, :]).ravel())


def operands(data: Data, label: str, dtype: str) -> Array:
    """Every bit of the fraction random, either sign, and sizes from 1/4 to 64: far from overflow and underflow."""
    digits = np.finfo(np.dtype(dtype)).nmant
    fraction = data.ints(label, OPERANDS, 1 << digits, 2 << digits, np.int64).astype(np.float64)
    sign = data.ints(f"{label} sign", OPERANDS, 0, 2) * 2 - 1
    return np.ldexp(sign * fraction, data.ints(f"{label} size", OPERANDS, -2, 6) - digits).astype(dtype)


def _fused(a: Array, b: Array, c: Array) -> Array:
    """a * b + c, rounded once: for the narrower types, these operands give a result that a double holds exactly."""
    triples = zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    return np.array([float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in triples]).astype(a.dtype)


def floats(data: Data, dtype: str) -> Iterator[Expected]:
    a, b = (operands(data, label, dtype) for label in "ab")
    values = (a + b, a * b, _fused(a, b, -(a * b)), _fused(a, b, a), a / b, np.sqrt(abs(a)))
    results = dict(zip(_ROUNDED, values, strict=True))
    for name in FLOAT_OPERATIONS[dtype]:
        yield Expected(name, results[name], dtype=dtype)


def conversions(data: Data) -> Iterator[Expected]:
    x = operands(data, "x", "float64")
    single, whole = x.astype(np.float32), np.rint(x * 2**24).astype(np.int32)
    half = single.astype(np.float16)
    results = {
        "double_to_float": single,
        "float_to_half": half.view(np.uint16).astype(np.uint32),
        "half_to_float": half.astype(np.float32),
        "double_to_int": whole,
        "int_to_float": whole.astype(np.float32),
        "float_to_int": single.astype(np.int32),
    }
    for name, result in results.items():
        yield Expected(name, result.view(np.uint32))


def integers(data: Data) -> Iterator[Expected]:
    rows = []
    for x, y in zip(*(data.bits(label, BLOCK, np.uint64).tolist() for label in "ab"), strict=True):
        divisor = y >> y % 61 | 1
        rows.append((x * y % 2**64, x * y >> 64, *divmod(x, divisor), x.bit_count(), 64 - divisor.bit_length()))
    for name, column in zip(("mul", "mulhi", "div", "rem", "popc", "clz"), np.array(rows, np.uint64).T, strict=True):
        yield Expected(name, column)


def matrices(data: Data, kind: str) -> tuple[Array, Array, Array]:
    """a, b transposed, and c."""
    (rows, inner, columns), (factors, sums) = PRODUCTS[kind], ("i1", "i4") if kind == "int8" else ("f2", "f4")
    a, b = data.ints("a", (rows, inner), -128, 128, factors), data.ints("b", (columns, inner), -128, 128, factors)
    return a, b, data.ints("c", (rows, columns), -1000, 1000, sums)


def product(data: Data, kind: str) -> Iterator[Expected]:
    a, b, c = matrices(data, kind)
    yield Expected("product", (a.astype(np.int64) @ b.astype(np.int64).T + c).astype(c.dtype), kind=kind)


def cp_async(data: Data, taken: int) -> Iterator[Expected]:
    staged = data.bits("source", STAGED, np.uint8)[:, ::-1].copy()
    staged[:, :, taken:] = 0
    yield Expected("staged", staged, taken=taken)


def bulk_tensor(data: Data, address: str) -> Iterator[Expected]:
    source, target = data.bits("source", MATRIX)[:, :WIDTH], data.bits("target", MATRIX)
    padded = np.zeros((TILES[0] * TILE[0], TILES[1] * TILE[1]), np.uint32)
    padded[: MATRIX[0], :WIDTH] = source
    yield Expected("loaded", padded.reshape(TILES[0], TILE[0], TILES[1], TILE[1]).sum(axis=(1, 3), dtype=np.uint32))
    target[:, :WIDTH] = source + np.uint32(1)
    yield Expected("stored", target)
