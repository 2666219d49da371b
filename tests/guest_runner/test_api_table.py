"""The table against the headers that it is made from, and against the bindings, which others made from them."""

import ctypes
import inspect
import re
import subprocess
import sys

import pytest
from cuda.bindings import driver

from conftest import ROOT, need
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.routes import Route

# The bindings work out the size of these values themselves.
SIZED_BY_THE_BINDINGS = re.compile("cuCoredump[GS]etAttribute")


def test_it_is_what_the_script_writes():
    need("cc", "apt install gcc")
    written = subprocess.check_output([sys.executable, ROOT / "scripts/api_table.py"], text=True)
    assert written == (ROOT / "guest_runner/api/table.json").read_text()


def test_directions_agree_with_the_bindings():
    compared = 0
    for name in filter(table.declared, dir(driver)):
        function, abi = getattr(driver, name), table.declared(name)
        if not SIZED_BY_THE_BINDINGS.match(name):
            returned = re.findall(r"^\s*\w+ : ", function.__doc__.partition("Returns\n")[2], re.MULTILINE)
            assert (len(abi.inputs), len(abi.outputs)) == (len(inspect.signature(function).parameters), len(returned))
            compared += 1
    assert compared > 440


def test_a_function_has_each_version_with_its_own_signature():
    first, second, third = table.function("cuStreamGetCaptureInfo").abis
    assert (first.since, second.since, third.since) == (10010, 11030, 12030)
    assert second.per_thread == ("cuStreamGetCaptureInfo_v2_ptsz", 11030)
    assert [len(abi.outputs) for abi in (first, second, third)] == [2, 5, 6]
    assert table.function("cuMemcpyHtoD").abis[0].per_thread is None
    assert table.function("cuTexRefCreate").deprecated and not table.function("cuMemAlloc").deprecated


@pytest.mark.parametrize(
    ("route", "name", "symbol", "spelled"),
    [
        (Route("dlsym"), "cuMemAlloc", "cuMemAlloc_v2", "cuMemAlloc"),
        (Route("dlsym", per_thread=True), "cuMemAlloc", "cuMemAlloc_v2", "cuMemAlloc"),
        (Route("dlsym", per_thread=True), "cuMemcpyHtoD", "cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoD"),
        (Route("dlsym"), "cuGraphInstantiate", "cuGraphInstantiateWithFlags", "cuGraphInstantiate"),
        (Route("dlsym"), "cuCtxSynchronize", "cuCtxSynchronize", "cuCtxSynchronize"),
        (Route("dlsym", 13000), "cuCtxSynchronize", "cuCtxSynchronize_v2", "cuCtxSynchronize_v2"),
        (Route("dlsym", 11080), "cuCtxCreate", "cuCtxCreate_v3", "cuCtxCreate"),
        (Route("dlsym", 13000), "cuCtxCreate_v2", "cuCtxCreate_v2", "cuCtxCreate"),
    ],
)
def test_a_name_leads_to_the_symbol_that_such_a_caller_gets(route, name, symbol, spelled):
    abi = route.abi(name)
    assert (route.symbol(abi)[0], table.spelled(abi)) == (symbol, spelled)


def test_a_struct_has_the_layout_that_the_bindings_give_it():
    copy = driver.CUDA_MEMCPY3D()
    copy.Depth = 0x1234
    (member,) = (member for member in table.type_of(copy).members if member.name == "Depth")
    assert ctypes.string_at(copy.getPtr() + member.offset, 2) == b"\x34\x12"
