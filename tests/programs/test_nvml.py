"""The NVML checks, on an NVML that is built against NVIDIA's header and lies about one thing."""

import subprocess
from pathlib import Path

import pytest
from cuda import pathfinder

import software_libcuda
from conftest import need

LIES = {
    "nothing": [],
    "uuid": ["name"],
    "name": ["name"],
    "no-minor": ["name"],
    "bus": ["bus"],
    "no-bus": ["bus"],
    "cuda": ["versions"],
    "driver": ["versions"],
    "total": ["total_memory[version=1]", "total_memory[version=2]"],
    "no-used": ["total_memory[version=1]", "total_memory[version=2]"],
    "free": ["free_memory"],
    "process": ["processes"],
}


@pytest.mark.slow
def test_each_lie_fails_its_own_check_alone(project):
    library = software_libcuda.build(project.path / "lib")
    software_libcuda.configure(project, library, "absent")
    assert set(project.run("nvml", target="absent").outcomes.values()) == {"skip"}
    include, source = pathfinder.find_nvidia_header_directory("cudart"), Path(__file__).with_name("lying_nvml.c")
    cc = [need("cc", "apt install gcc"), "-shared", "-fPIC", f"-I{include}", source, library]
    subprocess.run([*cc, "-o", library.with_name("libnvidia-ml.so.1")], check=True)
    for lie in (*LIES, "init"):
        software_libcuda.configure(project, library, lie, LIE=lie)
    results = project.run("nvml", *(f"--target={lie}" for lie in LIES), target="init").run.results()
    for lie, checks in LIES.items():
        others = {r.key.case: r.outcome for r in results if r.key.target == lie and r.outcome != "pass"}
        assert others == {f"nvml/agreement.{check}": "wrong" for check in checks}
    assert {r.summary for r in results if r.key.target == "init"} == {"nvmlInit_v2 returned NVML's error 9"}


def test_workloads_run_when_named_and_skip_without_pytorch_unless_it_is_required(project):
    software_libcuda.configure(project, software_libcuda.build(project.path / "lib"))
    done = project.run("workloads", target="soft")
    assert done.status == 5 and "12 skip: needs pytorch: the target's Python has no PyTorch for CUDA" in done.text
    assert project.run("workloads", "--require=pytorch", target="soft").status == 1
