"""Against a real sshd on loopback."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from sshd import Server, free_port, make_key
from toy import case, eventually, gone, hung_pids, parent, toy

pytestmark = pytest.mark.xdist_group("ssh")
CASE = "p2/seq5[n=255]"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("sshd"))
    yield server
    server.stop()


def refusal(project):
    done = project.run(CASE, target="guest-vm")
    assert done.status == 1 and done.outcomes == {"probe": "broken", CASE: "blocked"}
    return "\n".join([done.results["probe"].summary, *done.results["probe"].details])


@pytest.mark.slow
def test_one_login_serves_a_run_and_files_are_shipped_once(server, project):
    server.configure(project)
    before = server.logins()
    assert project.run("p2/params", "p2/printf_error", target="guest-vm").status == 0
    assert server.logins() == before + 1
    shipped = {path: path.stat().st_ino for path in (server.folder / "work").glob("trees/*/ptx")}
    assert len(shipped) >= 2

    cut = next(iter(shipped))
    whole = cut.read_bytes()
    cut.write_bytes(b"")
    assert project.run("p2/params", "p2/printf_error", target="guest-vm").status == 0
    assert cut.read_bytes() == whole
    assert all(path.stat().st_ino == inode for path, inode in shipped.items() if path != cut)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["is unknown", "has changed"])
def test_an_untrusted_host_key_is_refused_with_a_remedy_that_works(server, project, state):
    server.configure(project, "" if state == "is unknown" else f"{server.name} {make_key(project.path / 'old')}")
    before = server.logins()
    message = refusal(project)
    assert state in message and "SHA256:" in message and server.logins() == before
    subprocess.run("\n".join(re.findall(r"^  (.*)", message, re.MULTILINE)), shell=True, check=True)
    assert project.run(CASE, target="guest-vm").status == 0


@pytest.mark.slow
def test_known_hosts_as_openssh_reads_it(server, project):
    authority = f"@cert-authority *.example {make_key(project.path / 'ca')}"
    server.configure(project, f"# comment\n{authority}[127.0.0.*]:{server.port} {server.keys['ecdsa']}")
    assert project.run(CASE, target="guest-vm").status == 0
    server.configure(project, f"{server.name} {server.keys['ecdsa']}@revoked * {server.keys['ecdsa']}")
    assert "is revoked" in refusal(project)


@pytest.mark.slow
def test_a_refused_login_names_the_keys_that_were_tried(server, project):
    make_key(project.path / "stranger")
    server.configure(project, identity_file="stranger")
    assert f"was refused. Keys tried: {project.path}/stranger" in refusal(project)
    server.configure(project, identity_file=str(server.folder / "locked"))
    assert "passphrase" in refusal(project)


@pytest.mark.slow
def test_a_closed_port_and_a_missing_python(server, project):
    server.configure(project, port=free_port())
    assert "Connection refused" in refusal(project)
    server.configure(project, python="/no/such/python")
    assert "/no/such/python" in refusal(project)


@pytest.mark.slow
def test_an_alias_through_include_and_proxy_jump(server, project):
    known = project.write("known", f"{server.name} {server.keys['ed25519']}")
    shared = f"HostName 127.0.0.1\nPort {server.port}\nIdentityFile {server.folder}/id\nUserKnownHostsFile {known}\n"
    included = project.write("included", f"Host guest\nProxyJump gate\nHost guest gate\n{shared}")
    project.write(".ssh/config", f"Include {included}\n")
    server.configure(project, host="guest", port=None, identity_file=None, known_hosts=None, ssh_config=None)
    project.env["HOME"] = str(project.path)
    before = server.logins()
    assert project.run(CASE, target="guest-vm").status == 0
    assert server.logins() == before + 2


@pytest.mark.slow
def test_a_dropped_connection_leaves_no_process_and_the_run_goes_on(server, project):
    server.configure(project)
    toy(project, "hang", "ok")
    process = project.start("run", "--target=guest-vm", "--out=run", "mine")
    pids = hung_pids(project)
    connection = pids[1]
    while not Path(f"/proc/{connection}/comm").read_text().startswith("sshd"):
        connection = parent(connection)
    assert server.process.pid in (parent(connection), parent(parent(connection)))
    os.kill(connection, signal.SIGKILL)
    text = process.communicate(timeout=120)[0]
    assert f"FAILED {case('hang')} - lost" in text and "1 failed, 1 passed" in text and "reconnected" in text
    eventually(lambda: all(map(gone, pids)))
