"""Set-ups that are sound, and that must not be blamed or harmed."""

import pytest

import software_libcuda
import stub_driver
from conftest import need
from gpuvet import config
from gpuvet.guest_runner.features import Offer, lacking
from gpuvet.result import Facts
from gpuvet.run import native
from gpuvet.suite.catalog import Catalog

H100 = {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0, "IPC_EVENT_SUPPORTED": 1}
FAULTING = "p2/printf_error.illegal_address"
PRINTING = "p2/printf_error.printed[threads=300]"


def needing(feature):
    cases = Catalog(config.load(None)).select([], "full")
    return {case.id.partition("[")[0] for case in cases if feature in case.needs}, cases


@pytest.mark.parametrize(
    ("feature", "attribute", "shared"),
    [
        ("second_context", {"COMPUTE_MODE": 3}, False),
        ("device_faults", {"MPS_ENABLED": 1}, False),
        ("device_faults", {}, True),
        ("all_memory", {}, True),
        ("ipc", {"INTEGRATED": 1}, False),
    ],
)
def test_a_feature_is_lacking_only_where_it_would_fail_or_harm(feature, attribute, shared):
    assert lacking(feature, Offer(H100, 13000, (13, 0), 1, False, False)) is None
    assert lacking(feature, Offer(H100 | attribute, 13000, (13, 0), 1, False, shared))


def test_the_cases_that_need_the_gpu_to_themselves_say_so():
    second = {"contexts.two_contexts", "contexts.churn", "processes.shared", "processes.reclaimed"}
    assert needing("second_context")[0] >= {f"lifecycle/{name}" for name in second}
    assert "memory/allocations.exhaustion" in needing("all_memory")[0]
    faulting, cases = needing("device_faults")
    assert faulting == {case.id.partition("[")[0] for case in cases if getattr(case, "spec", None) and case.spec.faults}


@pytest.mark.slow
def test_a_shared_target_gets_no_deliberate_fault(project):
    project.write("bin/faulty", "#!/bin/sh\n").chmod(0o755)
    project.write(
        "gpuvet.toml",
        """
        targets.alone = { kind = "local", device = "software" }
        targets.shared = { kind = "local", device = "software", shared = true }
        executables.faulty = { path = "bin/faulty", faults = true }
        """,
    )
    chosen = FAULTING, "executables/faulty", "p2/seq5[n=1]"
    assert set(project.run(*chosen, target="alone").outcomes.values()) == {"pass"}
    done = project.run(*chosen, target="shared")
    assert [done.outcomes[name] for name in chosen] == ["skip", "skip", "pass"] and "shared = true" in done.text


@pytest.mark.slow
@pytest.mark.parametrize("how", ["attribute", "pipe"])
def test_mps_is_known_by_its_attribute_or_on_an_older_driver_by_its_pipe(project, how):
    answer = "*value = 1; return 0" if how == "attribute" else "return 1"
    stub_driver.configure(project, ATTRIBUTE=f"if (which == 133) {{ {answer}; }}")
    project.env["CUDA_MPS_PIPE_DIRECTORY"] = str(project.write("pipes/control", "").parent)
    result = project.run(FAULTING, target="stub").results[FAULTING]
    assert result.outcome == "skip" and "under MPS" in result.summary


def test_a_program_built_for_the_hosts_cpu_skips_on_another(project):
    script = project.write("script", "#!/bin/sh\n")
    project.write("own.cu", "int main() {}")
    text = f'executables.elf.path = "{need("true", "coreutils")}"\nexecutables.script.path = "{script}"'
    catalog = Catalog(config.load(project.write("gpuvet.toml", text)))
    cases = catalog.select([str(project.path / "own.cu"), "executables"], "standard")
    assert [bool(native.foreign_cpu(case, Facts(cpu="riscv64"))) for case in cases] == [True, True, False]
    here = project.run("executables/elf").run.facts["software"]
    assert here.cpu and not any(native.foreign_cpu(case, here) for case in cases)


REDIRECTING = """
import os, software_libcuda
from gpuvet.guest_runner.software import SoftwareDriver

def synchronise(self, real=SoftwareDriver.cuCtxSynchronize):
    saved = os.dup(1)
    os.dup2(os.open(os.environ["SERVER_OUTPUT"], os.O_WRONLY | os.O_APPEND), 1)
    try:
        return real(self)
    finally:
        os.dup2(saved, 1)

SoftwareDriver.cuCtxSynchronize = synchronise
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "log", "outcome", "words"),
    [
        ("server.log", "", "skip", "not checked: none of the 300 lines"),
        ("server.log", 'printf_log = "server.log"', "skip", "the layer prints on its server: all 300 lines"),
        ("/dev/null", 'printf_log = "server.log"', "wrong", "and 0 of them are in"),
    ],
)
def test_printing_on_a_server_is_told_from_losing_it(project, output, log, outcome, words):
    library = software_libcuda.build(project.path / "lib")
    project.write("server.log", "")
    project.write("layer/remoting.py", REDIRECTING)
    path = f"{project.path / 'layer'}:{software_libcuda.environment(library)['PYTHONPATH']}"
    env = {"SERVER_OUTPUT": project.path / output, "PYTHONPATH": path, "SOFTWARE_PATCH": "remoting"}
    software_libcuda.configure(project, library, extra=log, **env)
    result = project.run(PRINTING, target="soft").results[PRINTING]
    assert result.outcome == outcome and words in result.summary, result


def test_a_device_with_no_server_that_prints_nothing_is_wrong(project):
    project.program(
        "mine/mute.py",
        """
        from gpuvet.programs.support.printing import printed_lines

        @program(oracle=lambda data: [Expected("lines", 1)])
        def run(gpu, data):
            yield len(printed_lines(gpu, gpu.sync, b"x", ["x"]))
        """,
    )
    assert project.run("mine").outcomes == {"mine/mute": "wrong"}
