"""Many targets in one run: patterns choose them, and workers take them from a queue."""

import pytest

from toy import case, junit_cases, toy

# Each case notes how many targets are open: a supervisor is the parent of its fork server.
COUNTING = """
def oracle(data):
    yield Expected("x", 1)

@program(oracle=oracle)
def run(gpu, data):
    supervisor = open(f"/proc/{os.getppid()}/stat").read().split()[3]
    open(f"{os.environ['SEEN']}/{supervisor}", "w").close()
    print("open", sum(os.path.exists(f"/proc/{pid}") for pid in os.listdir(os.environ["SEEN"])))
    yield 1
"""
FLEET = """
[targets.lab]
kind = "local"
device = "software"
hosts = "vm[1-5]"
kernel_log = false
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_target_is_closed_before_its_worker_opens_the_next(project, workers):
    project.write("gpuvet.toml", FLEET)
    project.program("mine/count.py", COUNTING)
    project.env["SEEN"] = str(project.path / "seen")
    (project.path / "seen").mkdir()
    done = project.run("mine", "-n", workers, "--target=vm[2-3]", "--junitxml=run.xml", target="vm*")
    results = done.run.results()
    assert done.status == 0 and [result.key.target for result in results] == [f"vm{n}" for n in range(1, 6)]
    assert all(1 <= int(result.logs["output"].split()[1]) <= max(1, workers) for result in results)
    assert len(junit_cases(project.path / "run.xml")) == 5


@pytest.mark.slow
def test_a_target_that_hangs_holds_up_no_other(project):
    hanging = "per_host.vm1.env = { TOY_ok = 'hang' }"
    project.write("gpuvet.toml", FLEET + hanging)
    toy(project, "ok", timeout=30)
    done = project.run("mine", "-n", 2, target="lab")
    finished = list(done.run.finished.values())
    assert [(result.key.target, result.outcome) for result in finished] == [
        *((f"vm{n}", "pass") for n in range(2, 6)),
        ("vm1", "hang"),
    ]
    assert done.status == 1 and case("ok") in done.text


@pytest.mark.parametrize("command", [["fuzz"], ["selftest"], ["trace", "--out=t", "true"]])
def test_a_command_for_one_target_counts_what_a_pattern_chooses(project, command):
    project.write("gpuvet.toml", FLEET)
    done = project.gpuvet(command[0], "--target=vm*", *command[1:])
    assert done.status == 4 and "takes one --target, not 5" in done.text


def test_a_pattern_that_matches_nothing_is_refused(project):
    project.write("gpuvet.toml", FLEET)
    for command in ("run", "doctor"):
        done = project.gpuvet(command, "--target=mv*")
        assert done.status == 4 and "'mv*' matches no target" in done.text
