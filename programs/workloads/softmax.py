"""A Triton kernel. Only a target that has Triton imports this."""

from typing import Any

import triton
import triton.language as tl


def _softmax(out: tl.tensor, rows: tl.tensor, width: tl.tensor, block: tl.constexpr):  # type: ignore[no-untyped-def]  # noqa: ANN202
    columns = tl.arange(0, block)
    at = tl.program_id(0) * width + columns
    row = tl.load(rows + at, mask=columns < width, other=-float("inf"))
    odds = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, odds / tl.sum(odds, axis=0), mask=columns < width)


def softmax(out: Any, rows: Any) -> None:
    triton.jit(_softmax)[(len(rows),)](out, rows, rows.shape[1], block=triton.next_power_of_2(rows.shape[1]))
