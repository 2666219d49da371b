"""Kernels that run wrongly: a translator of PTX that mistakes one instruction, or a bad descriptor."""

import os
import re
from typing import Any

from cuda.bindings import driver

from ..api.values import number
from ..linux import captured_output
from .fault import KIB, Call, Reply, altered, fault


def _mistranslate(call: Call, code: Any, instruction: bytes, wrong: bytes) -> Reply | None:
    image = call.ledger.image
    if not (image and isinstance(code, bytes) and code in (image.code, image.ptx)):
        return None
    ptx, count = re.subn(instruction, wrong, image.ptx)
    return call.instead(ptx) if count else None


@fault("cuModuleLoadData", jit=True, history=True)
def atomic_max_unsigned(call: Call, code: Any) -> Reply | None:
    """A signed atomicMax compares as unsigned."""
    return _mistranslate(call, code, rb"\b((?:atom|red)[.\w]*\.max)\.s(32|64)", rb"\1.u\2")


@fault("cuModuleLoadData", jit=True, history=True)
def butterfly_shuffle_goes_down(call: Call, code: Any) -> Reply | None:
    """__shfl_xor_sync adds its mask to the lane, which gives the same sum in lane 0 alone."""
    return _mistranslate(call, code, rb"shfl\.sync\.bfly", b"shfl.sync.down")


@fault("cuModuleLoadData", jit=True, history=True, needs="libcuda")
def fp64_fma_truncates(call: Call, code: Any) -> Reply | None:
    """A double-precision multiply-add rounds towards zero."""
    return _mistranslate(call, code, rb"fma\.rn\.f64", b"fma.rz.f64")


@fault("cuModuleLoadData", jit=True, history=True, needs="fp16")
def fp16_conversion_truncates(call: Call, code: Any) -> Reply | None:
    """A float becomes a half by dropping bits, not by rounding."""
    return _mistranslate(call, code, rb"cvt\.rn\.f16\.f32", b"cvt.rz.f16.f32")


@fault("cuModuleLoadData", jit=True, history=True, needs="tensor_cores")
def tensor_product_transposed(call: Call, code: Any) -> Reply | None:
    """A 16x16 tensor-core product is stored by columns where rows were asked for."""
    return _mistranslate(call, code, rb"(wmma\.store\.d\.sync\.aligned)\.row(\.m16n16)", rb"\1.col\2")


@fault("cuModuleLoadData", jit=True, history=True, needs="cp_async")
def cp_async_wait_ignored(call: Call, code: Any) -> Reply | None:
    """A kernel does not wait for its cp.async copies."""
    return _mistranslate(call, code, rb"cp\.async\.wait_(all|group\s+\d+)\s*;", b"")


@fault("cuTexObjectCreate", needs="textures")
def texture_always_clamps(call: Call, resource: Any, texture: Any, view: Any) -> Reply | None:
    """A texture's border and mirror address modes are taken for clamp."""
    modes = driver.CUaddress_mode
    if not texture or texture.addressMode[0] not in (modes.CU_TR_ADDRESS_MODE_BORDER, modes.CU_TR_ADDRESS_MODE_MIRROR):
        return None
    return call.instead(resource, altered(texture, addressMode=[modes.CU_TR_ADDRESS_MODE_CLAMP] * 3), view)


@fault("cuTensorMapEncodeTiled", needs="bulk_tensor")
def tensor_map_aligns_address(call: Call, kind: Any, rank: Any, address: Any, *rest: Any) -> Reply | None:
    """A tensor map's address is rounded down to 512 bytes, though 16 is all that it needs."""
    return call.instead(kind, rank, number(address) & ~511, *rest) if number(address) % 512 else None


@fault("cuCtxSynchronize")
def printf_cut_at_4k(call: Call) -> Reply | None:
    """One synchronise brings back at most 4 KiB of what kernels printed."""
    if not (call.ledger.image and b"vprintf" in call.ledger.image.ptx):
        return None
    call.tamper()
    with captured_output() as printed:
        call.reply()
    if len(printed) > 4 * KIB:
        call.fire()
    os.write(1, printed[: 4 * KIB])
    return None
