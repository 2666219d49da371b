"""Generic faults, and what they prove of a check's `covers=`."""

from types import SimpleNamespace

import pytest
from cuda.bindings import driver

from gpuvet import config
from gpuvet.guest_runner.errors import Skip
from gpuvet.guest_runner.faults import generic, inject
from gpuvet.selftest import functions
from gpuvet.selftest.claims import covering
from gpuvet.suite import catalog

OK = driver.CUresult.CUDA_SUCCESS
FILL = """
def oracle(data):
    yield Expected("filled", np.full(8, {expected}, np.uint32))

@program(oracle=oracle, covers=["cuMemsetD32"])
def run(gpu, data):
    out = gpu.upload(np.full(8, {before}, np.uint32))
    gpu.cu.cuMemsetD32(out, {expected}, 8)
    yield gpu.download(out)
"""


def test_a_check_that_sees_the_effect_proves_its_function(prove):
    proven, text = prove(["cuMemsetD32"], a=FILL.format(before=1, expected=7))
    assert proven and "1 proven" in text
    assert "cuMemsetD32:nothing by suite/a" in text and "cuMemsetD32:ignores-N by suite/a" in text


def test_each_check_that_claims_a_function_must_notice_it_doing_nothing(prove):
    proven, text = prove(["cuMemsetD32"], a=FILL.format(before=1, expected=7), b=FILL.format(before=7, expected=7))
    assert not proven and "SURVIVED cuMemsetD32:nothing" in text and "0 proven" in text


def test_a_check_that_fails_whenever_it_is_repeated_proves_nothing(prove):
    once = """
    RUNS = []

    def oracle(data):
        yield Expected("runs", 1)

    @program(oracle=oracle, covers=["cuMemsetD32"])
    def run(gpu, data):
        gpu.cu.cuMemsetD32(gpu.alloc(8), 7, 8)
        RUNS.append(1)
        yield len(RUNS)
    """
    proven, text = prove(["cuMemsetD32"], a=once)
    assert not proven and "SURVIVED cuMemsetD32:nothing" in text


def test_an_output_that_no_check_reads_survives(prove):
    half = """
    def oracle(data):
        yield Expected("total", True)

    @program(oracle=oracle, covers=["cuMemGetInfo"])
    def run(gpu, data):
        yield gpu.cu.cuMemGetInfo()[1] == gpu.cu.cuDeviceTotalMem(gpu.device)
    """
    proven, text = prove(["cuMemGetInfo"], a=half)
    assert not proven and "SURVIVED cuMemGetInfo:wrong-free" in text and "cuMemGetInfo:wrong-total by" in text


def test_every_function_has_generic_faults_and_the_exceptions_name_real_ones():
    every = functions.everything()
    assert all(f"{name}:nothing" in generic.of(name) for name in every)
    assert {*functions.UNCHECKED, *functions.ACCEPTED} <= set(every)
    assert all(name in generic.of(name.partition(":")[0]) for name in functions.UNKNOWABLE)


def planted(fault):
    made = []
    seam = inject(fault, None, lambda: None)

    def call(name, *args):
        return seam.wrap(name, None, lambda *_: made.append(name) or (OK,))(*args)

    return call, made


LOOP = SimpleNamespace(
    type=driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL,
    conditional=SimpleNamespace(type=driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE),
)
WAITS = [("cuStreamWaitValue32", 0, 0, 1, 0), ("cuGraphAddNode", 0, None, None, 0, LOOP)]


@pytest.mark.parametrize("wait", WAITS)
def test_no_generic_fault_fires_once_the_gpu_waits_or_loops(wait):
    call, made = planted("cuStreamWriteValue32:nothing")
    call(*wait)
    call("cuStreamWriteValue32", 0, 0, 1, 0)
    assert made == [wait[0], "cuStreamWriteValue32"]


@pytest.mark.parametrize("wait", WAITS)
def test_the_gpu_is_not_made_to_wait_or_loop_once_one_has_fired(wait):
    call, made = planted("cuStreamWriteValue32:nothing")
    call("cuStreamWriteValue32", 0, 0, 1, 0)
    with pytest.raises(Skip, match="waiting for ever"):
        call(*wait)
    assert not made


def test_every_function_has_a_check_at_the_standard_level_or_a_reason(tmp_path):
    cases = catalog.Catalog(config.Config(tmp_path / "gpuvet.toml")).select([str(catalog.BUILT_IN)], "standard")
    assert set(functions.everything()) - covering(cases).keys() == functions.UNCHECKED.keys()
