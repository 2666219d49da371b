from collections.abc import Iterator
from typing import NamedTuple

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected


class Chain(NamedTuple):
    ptx: str  # from the inputs to `r`, which are all 32-bit registers. It declares any others
    inputs: dict[str, int]
    right: int  # signed
    sm: int = 52


CHAINS = {
    "neg_max": Chain(".reg .s32 t, a; neg.s32 t, v; max.s32 a, v, t; max.s32 r, a, w;", {"v": -13, "w": 6}, 13),
    "short_neg": Chain(".reg .b16 h; cvt.u16.u32 h, v; neg.s16 h, h; cvt.s32.s16 r, h;", {"v": -32768}, -32768),
    "abs_sign": Chain(
        ".reg .s32 a; .reg .pred p; abs.s32 a, v; setp.lt.s32 p, a, 0; selp.s32 r, 1, 0, p;", {"v": -(1 << 31)}, 1
    ),
    "saturated_neg": Chain(".reg .s32 n; neg.s32 n, v; cvt.sat.u8.s32 r, n;", {"v": -(1 << 31)}, 0),
    "second_sat": Chain(".reg .b32 s; add.sat.s32 s, v, w; cvt.sat.f32.f32 r, s;", {"v": -1 << 30, "w": 0}, 0),
    "repeated_lop3": Chain(".reg .b32 t; lop3.b32 t, v, w, w, 0xca; and.b32 r, t, w;", {"v": 1, "w": 3}, 3),
    "wide_shift": Chain(".reg .b64 d; mul.wide.u32 d, v, 3; shl.b64 d, d, 64; cvt.u32.u64 r, d;", {"v": 5}, 0),
    "short_count": Chain(".reg .b16 h; cvt.u16.u32 h, v; shl.b16 h, h, 65536; cvt.u32.u16 r, h;", {"v": 5}, 0),
    "long_insert": Chain("bfi.b32 r, v, w, 1, 32;", {"v": 3, "w": 0}, 6),
    "far_extract": Chain("bfe.s32 r, v, 32, 8;", {"v": 15}, 0),
    "guarded_testp": Chain(
        ".reg .pred p; setp.ne.s32 p, v, 0; @p testp.finite.f32 p, w; selp.s32 r, 1, 0, p;", {"v": 0, "w": 0}, 0
    ),
    "guarded_set": Chain(
        ".reg .pred p; setp.ne.s32 p, v, 0; mov.b32 r, w; @p set.lt.f32.s32 r, v, w;", {"v": 0, "w": 1}, 1
    ),
    "float_bits": Chain(
        ".reg .b32 n; .reg .b64 d; cvt.rn.f32.s32 n, v; cvt.u64.u32 d, v; shl.b64 d, d, n; cvt.u32.u64 r, d;",
        {"v": 2},
        0,
    ),
    "skipped_cvt": Chain(
        ".reg .b16 b, h; cvt.u16.u32 b, v; cvt.rn.f16.bf16 h, b; cvt.rzi.s32.f16 r, h;", {"v": 0x4120}, 10, sm=90
    ),
    "half_ftz": Chain(".reg .b16 h; cvt.rp.ftz.f16.f32 h, v; cvt.u32.u16 r, h;", {"v": 1}, 0),
}


def result(data: Data, chain: str) -> Iterator[Expected]:
    yield Expected("r", CHAINS[chain].right, **CHAINS[chain].inputs)
