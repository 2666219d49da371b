"""A libcuda.so.1 that hands each call to the software device, in a Python process that can import this module.

`python software_libcuda.py LIBRARY` runs an exported reproducer that was built with -Dmain=reproduce against it.
SOFTWARE_FAULT names a fault to put beneath it, and SOFTWARE_PATCH a module that changes the device as it is imported.
"""

import ctypes
import importlib
import os
import subprocess
import sys
import threading
from pathlib import Path

from cuda.bindings import driver

from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.faults import inject
from gpuvet.guest_runner.software import SoftwareDriver

WORDS = 11  # cuLaunchKernel's; a stub reads that many, and the device is given as many as the call has
SOURCE = """
#include <string.h>
int (*forward)(const char *, long *);
int PyGILState_Ensure(void), PyRun_SimpleString(const char *);
void PyGILState_Release(int);

static int call(const char *symbol, long *words) {
    if (!forward) {
        int state = PyGILState_Ensure();
        PyRun_SimpleString("import software_libcuda; software_libcuda.connect()");
        PyGILState_Release(state);
    }
    return forward(symbol, words);
}
%s
static const struct { const char *name; int since, per_thread; void *function; } all[] = {%s};

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *found) {
    int search = 1;
    *function = 0;
    for (unsigned i = 0; i < sizeof all / sizeof *all; i++) {
        if (strcmp(name, all[i].name) || (all[i].per_thread && flags != 2)) continue;
        if (all[i].since <= version) *function = all[i].function;
        search = *function ? 0 : 2;
    }
    if (found) *found = search;
    return 0;
}
int cuGetProcAddress(const char *name, void **function, int version, long flags) {
    return cuGetProcAddress_v2(name, function, version, flags, 0);
}
"""


def build(folder, more=()):
    """`more` names functions that a patch adds."""
    folder.mkdir(parents=True, exist_ok=True)
    parameters, words = (", ".join(f"{kind}a{n}" for n in range(WORDS)) for kind in ("long ", ""))
    stubs, rows = [], []
    for abi in filter(None, map(table.declared, sorted({*dir(SoftwareDriver), *more}))):
        for per_thread, (symbol, since) in enumerate(filter(None, [(abi.symbol, abi.since), abi.per_thread])):
            stubs.append(f'int {symbol}({parameters}) {{ return call("{symbol}", (long[]){{{words}}}); }}')
            rows.append(f'{{"{abi.function}", {since}, {per_thread}, {symbol}}}')
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=SOURCE % ("\n".join(stubs), ",\n".join(rows)), text=True, check=True)
    return folder / "libcuda.so.1"


def environment(library):
    return {"LD_LIBRARY_PATH": str(library.parent), "PYTHONPATH": str(Path(__file__).parent)}


def configure(project, library, name="soft", extra="", **env):
    """Adds a target that takes this library for a real driver."""
    pairs = ", ".join(f'{key} = "{value}"' for key, value in (environment(library) | env).items())
    with (project.path / "gpuvet.toml").open("a") as file:
        file.write(
            f'[targets.{name}]\nkind = "local"\ncode = "ptx"\nkernel_log = false\nenv = {{ {pairs} }}\n{extra}\n'
        )


def _input(parameter, word):
    kind = parameter.type
    if parameter.name == "image" or kind.name == "char":
        return ctypes.string_at(word)
    if kind.kind == "struct":
        return getattr(driver, kind.name)(_ptr=word)
    word &= (1 << 8 * (8 if parameter.stars else kind.size)) - 1
    return getattr(driver, kind.name)(word) if kind.kind == "enum" else word


def _output(parameter, word, value):
    size = 8 if parameter.stars == 2 else parameter.type.size
    if isinstance(value, float):
        value = bytes(ctypes.c_float(value))
    elif parameter.type.kind == "struct":
        value = ctypes.string_at(value.getPtr(), size)
    raw = value if isinstance(value, bytes) else int(value or 0).to_bytes(size, "little")
    ctypes.memmove(word, raw, len(raw))


def connect():
    importlib.import_module(os.environ.get("SOFTWARE_PATCH", __name__))
    device, fault = SoftwareDriver(), os.environ.get("SOFTWARE_FAULT")
    seam = fault and inject(fault, device, lambda: None)
    contexts = {}  # Python forgets a C thread, and so its context, after each call from it

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
    def forward(symbol, words):
        abi = table.symbol_named(symbol.decode())
        name = table.spelled(abi)
        if name == "cuCtxSetCurrent":
            contexts[threading.get_native_id()] = words[0]
        elif threading.get_native_id() in contexts:
            device.cuCtxSetCurrent(contexts[threading.get_native_id()])
        given = list(zip(abi.parameters, words[:WORDS], strict=False))
        function = seam.wrap(name, abi, getattr(device, name)) if seam else getattr(device, name)
        status, *outputs = function(*(_input(*pair) for pair in given if pair[0].direction != "out"))
        for pair, output in zip((pair for pair in given if pair[0].returned), outputs, strict=True):
            if pair[1] and not status:
                _output(*pair, output)
        return int(status)

    connect.kept = forward
    ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "forward").value = ctypes.cast(forward, ctypes.c_void_p).value


if __name__ == "__main__":
    sys.exit(ctypes.CDLL(sys.argv[1]).reproduce(1, None))
