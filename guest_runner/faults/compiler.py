"""A compiler that mistranslates PTX: a mistake in each family of forms, and some that need several instructions."""

import re
from typing import Any

from gpuvet.oracles.compiler.kernel import ENTRY

from .fault import FAULTS, Call, Fault, Reply

# A name, the features it needs, what is wrong, and the PTX that it finds and puts in its place.
_MISTAKES = [
    ("signed-high-product-unsigned", "", "mul.hi.s64 takes its operands for unsigned.", r"mul\.hi\.s64", "mul.hi.u64"),
    ("shift-count-wraps", "", "A 32-bit shift takes its count modulo 32, as a CPU's does.",
     r"shl\.b32 (\w+), (\w+), (r\d+);", r"shf.l.wrap.b32 \1, 0, \2, \3;"),
    ("multiply-add-keeps-carry", "", "madc.hi.cc does not write the carry flag.", r"madc\.hi\.cc", "madc.hi"),
    ("unequal-holds-for-nan", "", "setp.ne is true of a NaN, as != is in C.", r"setp\.ne\.(f\d+)", r"setp.neu.\1"),
    ("byte-not-sign-extended", "", "A signed byte is widened with zeros.", r"cvt\.s32\.s8", "cvt.s32.u8"),
    ("fp8-ignores-relu", "sm_89 ptx_8_1", "A conversion to fp8 ignores .relu.", r"\.relu(\.e4m3x2)", r"\1"),
    ("division-rounds-to-nearest", "libcuda", "Division ignores its rounding mode.", r"div\.r[zmp]", "div.rn"),
    ("half-sum-flushes", "fp16", "A packed fp16 sum flushes subnormals.", r"add\.rn\.f16x2", "add.rn.ftz.f16x2"),
    ("exponential-loses-bits", "", "ex2.approx.f32 is right to only 20 bits.",
     r"ex2\.approx\.f32 (\w+), (\w+);", r"\g<0> and.b32 \1, \1, 0xfffffff0;"),
    ("shuffle-ignores-width", "", "A shuffle ignores the width of its segments.", r", 0x181f, -1;", ", 0x1f, -1;"),
    ("atomic-increment-unbounded", "", "atom.inc never wraps.",
     r"(atom\.\w+)\.inc\.u32 ([^;]*), \w+;", r"\1.add.u32 \2, 1;"),
    ("shared-load-not-sign-extended", "", "A signed load of shared memory fills with zeros.",
     r"ld\.shared\.s", "ld.shared.u"),
    ("branch-table-reversed", "libcuda", "An indirect branch counts from the table's end.",
     r"targets one, two, one, three", "targets three, one, two, one"),
    ("constant-subtracted-backwards", "", "A constant less a register is taken for the register less the constant.",
     r"sub\.s32 (r\d+), (-?\d\w*), (r\d+);", r"sub.s32 \1, \3, \2;"),
    ("negated-guard-ignored", "", "An instruction under a negated predicate always runs.", r"@!p\d+ (?!bra)", ""),
    ("loop-runs-once", "", "A branch back is never taken.", r"@!?p\d+ bra AGAIN\d+;", ""),
]  # fmt: skip


def mistranslated(ptx: str, found: str, wrong: str) -> str:
    """A loop's second bound is left as it is, so no mistake can make a kernel run for ever."""
    return "\n".join(line if "%fuel" in line else re.sub(found, wrong, line) for line in ptx.split("\n"))


def _register(name: str, needs: str, about: str, found: str, wrong: str) -> None:
    def act(call: Call, *args: Any) -> Reply | None:
        links = call.name == "cuLinkAddData"
        if not (isinstance(image := args[2 * links], bytes) and image.startswith(b"//") and ENTRY.encode() in image):
            return None
        if (changed := mistranslated(image.decode(), found, wrong).encode()) == image:
            return None
        return call.instead(*args[:2], changed, len(changed), *args[4:]) if links else call.instead(changed)

    # They leave cuModuleLoadDataEx alone, and so look like an optimiser's: right at level 0.
    calls = ("cuModuleLoadData", "cuLinkAddData")
    FAULTS[name] = Fault(name, "compiler", about, calls, act, True, ("sm_70", *needs.split()))


for _row in _MISTAKES:
    _register(*_row)
