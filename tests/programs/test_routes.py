"""The checks that are derived from the API table leave nothing out, and name each fault."""

import ctypes
from types import SimpleNamespace

import pytest
from cuda.bindings import driver

from gpuvet import Wrong
from gpuvet.guest_runner.api import table
from gpuvet.guest_runner.api.door import Door
from gpuvet.guest_runner.api.entry import Driver
from gpuvet.guest_runner.api.routes import Route
from gpuvet.guest_runner.program import specs
from gpuvet.guest_runner.supervisor import ring
from gpuvet.programs.contract import route_rules, routes
from gpuvet.programs.support import trials, world
from gpuvet.selftest.functions import UNCHECKED, everything

CHECKABLE = {table.function(name) for name in everything() if name not in UNCHECKED}
# Those of which no later version had come by CUDA 3.2.
ABIS = [abi for f in CHECKABLE for abi in f.abis if abi.since >= f.at(max(3020, f.abis[0].since)).since]


@pytest.fixture
def tried(monkeypatch):
    """Runs some checks with no driver, and gives the routes and symbols that they put on trial."""
    found = set()

    def trial(_, function, door, **options):
        found.add((door.route.by, door.route.symbol(door.route.abi(function))[0]))
        return SimpleNamespace(world=_, function=function, seen={}, text="", faults=lambda reference: [])

    def via(by, version=None, per_thread=False, null=()):
        return SimpleNamespace(route=Route(by, version, per_thread, null), cu=Anything())

    class Anything:
        def __getattr__(self, name):
            return lambda *args: 1

    def run(*checks):
        gpu = SimpleNamespace(via=via, attribute=lambda name: 1, context=1)
        gpu.door = SimpleNamespace(driver=SimpleNamespace(version=table.CUDA_VERSION))
        for name, _, spec in specs(routes):
            for case in spec.cases if name in checks else ():
                list(getattr(routes, name)(gpu, None, **case))
        return found

    monkeypatch.setattr(routes, "Trial", trial)
    monkeypatch.setattr(routes, "Peer", lambda *args: Anything())
    monkeypatch.setattr(routes, "enter_primary", id)
    monkeypatch.setattr(world.World, "made", lambda *args: 1)
    return run


@pytest.mark.parametrize("by", ["dlsym", "cuGetProcAddress_v2"])
def test_every_version_of_a_function_that_has_several_is_called(tried, by):
    several = [abi for abi in ABIS if sum(other.function == abi.function for other in ABIS) > 1]
    assert len(several) > 80
    assert {(by, abi.symbol) for abi in several} <= tried("versions", "versions_in_a_new_process")


@pytest.mark.parametrize("by", ["dlsym", "cuGetProcAddress_v2"])
def test_every_per_thread_variant_is_called(tried, by):
    variants = {(by, abi.per_thread[0]) for abi in ABIS if abi.per_thread}
    assert len(variants) > 80 and variants <= tried("per_thread")


def test_every_function_with_an_output_is_called_or_has_a_reason(tried):
    wanted = {("dlsym", abi.symbol) for abi in ABIS if abi.outputs and not trials.LEFT_OUT.get(abi.function)}
    assert len(wanted) > 190 and wanted <= tried("outputs", "versions", "versions_in_a_new_process")


def test_the_world_has_an_argument_for_every_parameter_that_no_scene_gives():
    called = trials.functions(lambda abi: abi.outputs or abi.per_thread or len(trials.versions(abi.function)) > 1)
    parameters = [(name, p) for name in called for abi, _, _ in trials.versions(name) for p in abi.inputs]
    assert {p.name for name, p in parameters if world.supplier(name, p) is None} == {"state", "p", "handle"}


def test_the_outputs_that_may_be_null_exist():
    for name, rule in (route_rules.OPTIONAL | route_rules.TOLERATED).items():
        outputs = {p.name for abi in table.function(name).abis for p in abi.outputs}
        assert set(rule.replace("|", " ").replace("+", " ").split()) <= outputs


def test_a_fault_is_named_and_hides_no_other_function():
    def check(_, name):
        if name == "cuMemAlloc":
            raise Wrong("cuMemAlloc is broken")
        yield from ["so is cuMemGetInfo"] if name == "cuMemGetInfo" else []

    empty = SimpleNamespace(require=id, forget_graph=list)
    faults = routes._each(empty, ["cuMemAlloc", "cuMemFree", "cuMemGetInfo"], "memory", check)
    assert faults == "cuMemAlloc is broken; so is cuMemGetInfo"


@pytest.mark.parametrize(
    ("written", "fault"),
    [(8, None), (4, "did not write all of bytes"), (0, "did not write all of bytes")],
)
def test_an_output_that_is_not_written_in_full_is_a_fault(written, fault):
    write = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda out: ctypes.memset(out, 0, written) and 0)
    abi, shared = table.declared("cuDeviceTotalMem"), Driver(driver, ring.Ring(ring.create()), table.CUDA_VERSION)
    door = Door(shared, Route("dlsym", table.CUDA_VERSION))
    door.library = SimpleNamespace(**{abi.symbol: write})
    gpu = SimpleNamespace(door=door, via=lambda *args: door, device=0)
    trial = trials.Trial(world.World(gpu, None), "cuDeviceTotalMem", door)
    assert list(trial.faults(trial)) == [f"cuDeviceTotalMem_v2(dev=0) via dlsym as of CUDA 13.0 {fault}"] * bool(fault)
