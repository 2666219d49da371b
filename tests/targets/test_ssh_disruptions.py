"""Finding a process again when a disruption has broken the connection to a real sshd."""

import pytest

from sshd import Server
from toy import eventually, gone

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ssh")]

# `above PID` is its parent. `hang_up` kills each session of the test's own sshd.
TOOLS = """
above() { cut -d' ' -f4 /proc/$1/stat; }
supervisor=$(above $(above $GPUVET_PID))
echo $GPUVET_PID $supervisor >pids
hang_up() {
    for session in $(cat /proc/$SSHD/task/$SSHD/children); do
        for each in $(cat /proc/$session/task/$session/children) $session; do
            if grep -q sshd /proc/$each/comm; then kill -KILL $each; fi
        done
    done
}
"""
IDLE, BUSY = (f"disruption/survival[by=cut-load={load}]" for load in ("idle", "busy"))


@pytest.fixture
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("sshd"))
    yield server
    server.stop()


def configure(server, project, command, **changes):
    server.configure(project, **changes)
    project.write("tools.sh", f"SSHD={server.process.pid}{TOOLS}")
    with (project.path / "gpuvet.toml").open("a") as file:
        file.write(f"\ndisruptions.cut = {{ command = '. ./tools.sh; {command}', timeout = 10 }}")


def pids(project):
    return (project.path / "pids").read_text().split()


def test_the_same_process_is_found_again_each_time(server, project):
    configure(server, project, "$GPUVET_ON_TARGET echo \\$SSH_CONNECTION | grep -q . && hang_up; sleep 1")
    done = project.run("disruption", "p2/seq5[n=255]", target="guest-vm")
    assert done.status == 0 and done.outcomes[IDLE] == done.outcomes[BUSY] == "pass"
    assert server.logins() == 5 and "recovery" not in done.text
    eventually(lambda: all(map(gone, pids(project))), 10)


def test_a_process_that_has_gone_is_lost_and_not_replaced(server, project):
    configure(server, project, "kill -KILL $supervisor; hang_up")
    done = project.run(IDLE, "p2/seq5[n=255]", target="guest-vm")
    assert done.outcomes == {IDLE: "lost", "p2/seq5[n=255]": "pass"}
    assert done.results[IDLE].summary.startswith("after the disruption cut, the process is no longer there")


def test_a_process_that_nobody_returns_for_still_ends(server, project):
    configure(server, project, "hang_up; kill $SSHD", recover_timeout=2)
    done = project.run(BUSY, target="guest-vm")
    assert done.outcomes == {BUSY: "lost"} and "the target was not back in 2 s" in done.results[BUSY].summary
    eventually(lambda: all(map(gone, pids(project))))
