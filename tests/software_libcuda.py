"""Runs an exported reproducer on the software device: `python software_libcuda.py LIBRARY [FAULT]`.

LIBRARY is the reproducer, built with -Dmain=reproduce and linked with stubs(), which hand each call to Python.
"""

import ctypes
import re
import sys
import threading

from cuda.bindings import driver

from gpuvet.guest_runner.faults import inject
from gpuvet.guest_runner.software import SoftwareDriver

WORDS = 11  # cuLaunchKernel's; a stub reads that many, and the device is given as many as the call has
# For each call: o is a 64-bit output, d a 32-bit one, p a pointer or size, i a 32-bit integer, s a string,
# a a function's attribute.
SHAPES = {
    "cuInit|cuDevicePrimaryCtxRelease": "i",
    "cuDeviceGet": "di",
    "cuDevicePrimaryCtxRetain|cuStreamCreate|cuEventCreate": "oi",
    "cuModuleLoadData": "os",
    "cuModuleGetFunction": "ops",
    "cuCtxSynchronize": "",
    "cuMemAlloc|cuMemAllocHost": "op",
    "cuMemAllocManaged|cuMemHostAlloc": "opi",
    "cuMemAllocAsync": "opp",
    "cuMemAllocPitch": "ooppi",
    "cuMemHostRegister|cuStreamWaitEvent": "ppi",
    "cuMemFreeAsync|cuEventRecord": "pp",
    "cuMemcpy2D(Unaligned)?": "2",
    "cuMemcpy3D": "3",
    "cuMemcpy(.to.)?": "ppp",
    r"cuMemsetD\d+": "pip",
    r"cuMemsetD2D\d+": "ppipp",
    "cuFuncSetAttribute": "pai",
    "cuLaunchKernel": "piiiiiiippp",
}


def stubs(symbols):
    """C for each of these functions of libcuda."""
    parameters, words = (", ".join(f"{kind}a{n}" for n in range(WORDS)) for kind in ("long ", ""))
    lines = ["int (*forward)(const char *, long *);"]
    lines += [f'int {name}({parameters}) {{ return forward("{name}", (long[]){{{words}}}); }}' for name in symbols]
    return "\n".join(lines)


def shape(name):
    for pattern, letters in SHAPES.items():
        if re.fullmatch(pattern, name):
            return letters
    return shape(name.removesuffix("Async")) + "p" if name.endswith("Async") else "p"


INPUTS = {
    "p": int,
    "i": lambda word: word & 0xFFFFFFFF,
    "a": lambda word: driver.CUfunction_attribute(word & 0xFFFFFFFF),
    "s": ctypes.string_at,
    "2": lambda word: driver.CUDA_MEMCPY2D(_ptr=word),
    "3": lambda word: driver.CUDA_MEMCPY3D(_ptr=word),
}


def main(path, fault=None):
    device = inject(fault, SoftwareDriver(), lambda: None) if fault else SoftwareDriver()
    contexts = {}  # Python forgets a C thread, and so its context, after each call from it

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_long))
    def forward(symbol, words):
        name = symbol.decode().partition("_")[0]
        if name == "cuCtxSetCurrent":
            contexts[threading.get_native_id()] = words[0]
        elif threading.get_native_id() in contexts:
            device.cuCtxSetCurrent(contexts[threading.get_native_id()])
        given = list(zip(shape(name), words[:WORDS], strict=False))
        status, *outputs = getattr(device, name)(*(INPUTS[kind](word) for kind, word in given if kind in INPUTS))
        for (kind, word), output in zip(given, outputs, strict=False):
            (ctypes.c_int if kind == "d" else ctypes.c_long).from_address(word).value = int(output or 0)
        return int(status)

    library = ctypes.CDLL(path)
    ctypes.c_void_p.in_dll(library, "forward").value = ctypes.cast(forward, ctypes.c_void_p).value
    return library.reproduce(1, None)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
