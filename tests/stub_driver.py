"""A libcuda that can answer the probe and the ladder's first two rungs, built for one test."""

import subprocess
from pathlib import Path

from conftest import need

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifndef VERSION
#define VERSION 13000
#endif
#ifndef MAJOR
#define MAJOR 9
#endif
static pid_t loaded_in;
__attribute__((constructor)) static void load(void) { loaded_in = getpid(); }
static int init(int flags) { INIT; return 0; }
static int version(int *v) { *v = VERSION; return 0; }
static int count(int *n) { *n = 2; return 0; }
static int get(int *device, int index) { *device = index; return 0; }
static int name(char *text, int size, int device) { snprintf(text, size, "%s %d", NAME, device); return 0; }
static int total(size_t *bytes, int device) { *bytes = 1 << 30; return 0; }
static int attribute(int *value, int which, int device) { ATTRIBUTE; *value = which == 75 ? MAJOR : 0; return 0; }
static int uuid(char *bytes, int device) { memset(bytes, 0x11 * (device + 1), 16); return 0; }
static int context(void **handle) { *handle = (void *)16; return 0; }
static int nothing(void) { return 0; }
static int release(void) { RELEASE; return 0; }
__attribute__((destructor)) static void unload(void) { UNLOAD; }

int cuGetProcAddress_v2(const char *symbol, void **function, int v, unsigned long flags, int *status) {
    struct { const char *symbol; void *function; } table[] = {
        {"cuInit", init}, {"cuDriverGetVersion", version}, {"cuDeviceGetCount", count}, {"cuDeviceGet", get},
        {"cuDeviceGetName", name}, {"cuDeviceTotalMem", total}, {"cuDeviceGetAttribute", attribute},
        {"cuDeviceGetUuid", uuid}, {"cuDevicePrimaryCtxRetain", context}, {"cuCtxGetCurrent", context},
        {"cuCtxSetCurrent", nothing}, {"cuCtxSynchronize", nothing}, {"cuDevicePrimaryCtxRelease", release},
    };
    *function = NULL;
    for (unsigned i = 0; i < sizeof table / sizeof *table; i++)
        if (!strcmp(table[i].symbol, symbol)) *function = table[i].function;
    return 0;
}
int cuDriverGetVersion(int *v) { return version(v); }
EXTRA
"""


def build(folder, name="Stub", **macros):
    folder.mkdir(parents=True, exist_ok=True)
    macros = {"INIT": "", "ATTRIBUTE": "", "EXTRA": "", "RELEASE": "", "UNLOAD": "", "NAME": f'"{name}"'} | macros
    defines = [f"-D{key}={value}" for key, value in macros.items()]
    library = folder / "libcuda.so.1"
    compiler = [need("cc", "apt-get install gcc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([*compiler, *defines, "-xc", "-", "-o", library], input=SOURCE, text=True, check=True)
    return library


def configure(project, name="stub", extra="", **macros):
    """Adds a local target whose driver is such a stub."""
    library = build(project.path / name, name, **macros)
    with (project.path / "gpuvet.toml").open("a") as file:
        file.write(f'[targets.{name}]\nkind = "local"\nkernel_log = false\n')
        file.write(f'env = {{ LD_LIBRARY_PATH = "{library.parent}" }}\n{extra}\n')
    return library


def tiny(project, name, *macros, source=None, preload=""):
    """Adds a local target whose driver is tiny_libcuda.c, or another source."""
    library = project.path / name / "libcuda.so.1"
    library.parent.mkdir(parents=True, exist_ok=True)
    compiler = [need("cc", "apt-get install gcc"), "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    source = source or Path(__file__).with_name("tiny_libcuda.c")
    subprocess.run([*compiler, *(f"-D{macro}" for macro in macros), source, "-o", library, "-ldl"], check=True)
    with (project.path / "gpuvet.toml").open("a") as file:
        file.write(f'[targets.{library.parent.name}]\nkind = "local"\nkernel_log = false\n')
        file.write(f'env = {{ LD_LIBRARY_PATH = "{library.parent}", LD_PRELOAD = "{preload}" }}\n')
    return library
