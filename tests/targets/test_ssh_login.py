"""Where plain ssh logs in, gpuvet does, unless the host's key is not trusted. Against a real sshd on loopback."""

import base64
import getpass
import os
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from conftest import need
from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.targets.ssh import SshTransport
from sshd import Server, free_port, make_key
from toy import eventually

pytestmark = pytest.mark.xdist_group("ssh_login")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    (folder / "banner").write_text("Authorised users only\n")
    server = Server(folder, f"Banner={folder}/banner")
    yield server
    server.stop()


class Client:
    """A home with an ssh config that logs in to the server as `guest`. A test's own lines come first, and win."""

    def __init__(self, home, server):
        self.home, self.server, self.file = home, server, home / "ssh config"
        self.known = home / "known"
        self.known.write_text(f"{server.name} {server.keys['ed25519']}")

    def configure(self, lines="", key=True):
        usual = f"HostName 127.0.0.1\nPort {self.server.port}\nUserKnownHostsFile {self.known}\n"
        usual += f"IdentityFile {self.server.folder / 'id' if key else self.home / 'no-key'}\n"
        self.file.write_text(f"{lines}\nHost *\n{usual}KexAlgorithms curve25519-sha256\n")

    def open(self, argv, scale=1, **keys):
        return SshTransport(config.Ssh(host="guest", ssh_config=self.file, **keys), scale).open(argv)

    def logs_in(self, **keys):
        with closing(self.open(["sh", "-c", 'cat; echo "$0" >&2', "it's $HOME"], **keys)) as pipe:
            pipe.write(b"~.\n\r\x03\xff")
            pipe.end_input()
            return (pipe.reader.read(), pipe.complaints()) == (b"~.\n\r\x03\xff", "it's $HOME")

    def refusal(self, **keys):
        with pytest.raises(Broken) as raised:
            self.open(["true"], **keys)
        return str(raised.value)


@pytest.fixture
def client(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    client = Client(tmp_path, server)
    client.configure()
    return client


@contextmanager
def agent(folder, *keys):
    address = folder / "agent"
    process = subprocess.Popen([need("ssh-agent", "apt-get install openssh-client"), "-D", "-a", address])
    try:
        eventually(address.exists)
        subprocess.run(["ssh-add", *keys], env=os.environ | {"SSH_AUTH_SOCK": str(address)}, check=True)
        yield str(address)
    finally:
        process.terminate()
        process.wait()


def fido_key(path):
    """A key file of an authenticator that is not plugged in."""

    def pack(*fields):
        return b"".join(len(field).to_bytes(4) + field for field in fields)

    public = pack(b"sk-ssh-ed25519@openssh.com", bytes(32), b"ssh:")
    private = bytes(8) + public + b"\1" + pack(b"handle", b"", b"")
    private += bytes(range(1, 1 + -len(private) % 8))
    body = b"openssh-key-v1\0" + pack(b"none", b"none", b"") + (1).to_bytes(4) + pack(public, private)
    label = "OPENSSH PRIVATE KEY-----\n"
    path.touch(0o600)
    path.write_text(f"-----BEGIN {label}{base64.encodebytes(body).decode()}-----END {label}")


def test_keys_that_cannot_be_used_are_passed_over(client):
    fido_key(client.home / "fido")
    make_key(client.home / "chacha", "ed25519", "secret", "-a", "1", "-Z", "chacha20-poly1305@openssh.com")
    client.configure(f"IdentityFile {client.home}/fido\nIdentityFile {client.home}/chacha")
    assert client.logs_in()


@pytest.mark.parametrize("name", ["%u", "${KEY_NAME}"])
def test_tokens_in_an_identity_file(client, monkeypatch, name):
    monkeypatch.setenv("KEY_NAME", getpass.getuser())
    shutil.copy(client.server.folder / "id", client.home / getpass.getuser())
    client.configure(f"IdentityFile {client.home}/{name}", key=False)
    assert client.logs_in()


def test_the_agent_of_the_environment_or_the_config(client, monkeypatch, tmp_path_factory):
    make_key(client.home / "stranger")
    with agent(tmp_path_factory.mktemp("a"), client.server.folder / "id") as address:
        client.configure(f"IdentityAgent {address}", key=False)
        assert client.logs_in()
        client.configure(key=False)
        monkeypatch.setenv("SSH_AUTH_SOCK", address)
        assert client.logs_in() and client.logs_in(identity_file=client.home / "stranger")
        client.configure("IdentitiesOnly yes", key=False)
        assert "was refused" in client.refusal(identity_file=client.home / "stranger")


def test_a_full_agent_does_not_crowd_out_the_targets_key(client, monkeypatch, tmp_path_factory):
    keys = [client.home / str(number) for number in range(7)]
    for key in keys:
        make_key(key)
    with agent(tmp_path_factory.mktemp("a"), *keys) as address:
        monkeypatch.setenv("SSH_AUTH_SOCK", address)
        client.configure(key=False)
        assert client.logs_in(identity_file=client.server.folder / "id")


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_the_targets_own_paths_are_taken_as_written(client, mode):
    key, known = client.home / 'a "key" 100%d', client.home / "it's \\ 100%h #"
    shutil.copy(client.server.folder / "id", key)
    key.chmod(mode)
    client.known.rename(known)
    client.configure(key=False)
    assert client.logs_in(identity_file=key, known_hosts=known)


def test_a_known_hosts_path_with_a_space_and_a_host_listed_without_its_port(client):
    client.configure(f'UserKnownHostsFile "{client.home}/known hosts"')
    assert f">> '{client.home}/known hosts'" in client.refusal()
    (client.home / "known hosts").write_text(f"127.0.0.1 {client.server.keys['ed25519']}")
    assert client.logs_in()


def test_a_home_that_is_not_the_accounts(client):
    (client.home / ".ssh").mkdir()
    shutil.copy(client.server.folder / "id", client.home / ".ssh/id_ed25519")
    client.known.rename(client.home / ".ssh/known_hosts")
    client.file.write_text(f"HostName 127.0.0.1\nPort {client.server.port}\n")
    assert client.logs_in()


def test_certificates_of_host_and_user(client):
    home = client.home
    authority = make_key(home / "ca")
    for name, flags in (("host", ["-h", "-n", "127.0.0.1"]), ("user", ["-n", getpass.getuser()])):
        make_key(home / name)
        subprocess.run(["ssh-keygen", "-q", "-s", home / "ca", "-I", name, *flags, home / f"{name}.pub"], check=True)
    options = f"HostKey={home}/host", f"HostCertificate={home}/host-cert.pub", f"TrustedUserCAKeys={home}/ca.pub"
    client.server = Server(home, *options)
    try:
        client.known.write_text(f"@cert-authority * {authority}")
        client.configure(key=False)
        assert client.logs_in(identity_file=home / "user")
    finally:
        client.server.stop()


def test_a_jump_through_an_ipv6_literal(client, monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 on loopback")
    (client.home / "a b").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(client.home / "a b"))
    port = free_port()
    client.server = Server(client.home, f"ListenAddress=[::1]:{port}")
    try:
        client.known.write_text(f"{client.server.name},[::1]:{port} {client.server.keys['ed25519']}")
        client.configure(f"Host guest\nProxyJump [::1]:{port}\nHost ::1\nHostName ::1\nLogLevel ERROR")
        with closing(client.open(["true"])):
            assert client.server.logins() == 2
    finally:
        client.server.stop()


def test_settings_for_a_person_at_a_terminal_leave_the_pipe_alone(client):
    lines = ["RequestTTY force", "RemoteCommand tmux", "StdinNull yes", "SessionType none", "EscapeChar ~"]
    lines += ["ForkAfterAuthentication yes", "PermitLocalCommand yes", f"LocalCommand touch {client.home}/left"]
    lines += ["ExitOnForwardFailure yes", f"LocalForward 127.0.0.1:{client.server.port} 127.0.0.1:{client.server.port}"]
    lines += ["ControlMaster auto", "ControlPersist 5", f"ControlPath {client.home}/left", "LogLevel QUIET"]
    client.configure("\n".join(lines))
    assert client.logs_in() and not (client.home / "left").exists()


def test_a_shared_connection_serves_where_no_key_does_but_only_for_a_trusted_host(client, tmp_path_factory):
    control = tmp_path_factory.mktemp("c") / "s"
    master = subprocess.Popen(["ssh", "-F", client.file, "-MN", "-S", control, "guest"], stdin=subprocess.DEVNULL)
    try:
        eventually(control.exists)
        client.configure(f"ControlPath {control}", key=False)
        assert client.logs_in()
        client.known.write_text("")
        assert "is unknown" in client.refusal()
    finally:
        master.terminate()
        master.wait()


LAX = ["StrictHostKeyChecking no", "StrictHostKeyChecking accept-new", "NoHostAuthenticationForLocalhost yes"]


@pytest.mark.parametrize("lax", LAX)
def test_no_setting_lets_an_unknown_host_in(client, lax):
    client.known.write_text("")
    client.configure(lax)
    before = client.server.logins()
    assert "is unknown" in client.refusal()
    assert client.server.logins() == before and client.known.read_text() == ""


def test_every_jump_host_must_be_known(client):
    client.configure(f"{LAX[0]}\nHost guest\nProxyJump first,second\nHost first\nHostKeyAlias stranger")
    before = client.server.logins()
    assert "host key is known for stranger" in client.refusal() and client.server.logins() == before


def test_a_revoked_key(client):
    client.known.write_text(
        "".join(f"{client.server.name} {key}@revoked * {key}" for key in client.server.keys.values())
    )
    assert f"is revoked in {client.known}" in client.refusal()


def test_the_targets_known_hosts_is_the_only_source(client):
    client.configure(f"GlobalKnownHostsFile {client.known}\nKnownHostsCommand /bin/cat {client.known}")
    assert "is unknown" in client.refusal(known_hosts=client.home / "empty")


def test_a_config_that_keeps_no_known_hosts_is_told_what_to_do(client):
    client.configure(f"{LAX[0]}\nUserKnownHostsFile /dev/null")
    assert "Name a file in the target's known_hosts" in client.refusal()


def test_a_server_that_never_answers(client):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "no answer in 0.4 s" in client.refusal(port=mute.getsockname()[1], scale=0.02)


def test_what_else_goes_wrong_is_named(client, monkeypatch):
    client.configure("ProxyCommand sh -c 'echo the tunnel is down >&2'")
    assert "the tunnel is down" in client.refusal()
    client.configure(key=False)
    assert f"{client.home}/absent: No such file" in client.refusal(identity_file=client.home / "absent")
    client.configure("Hostnme x")
    assert "ssh config: line 1: Bad configuration option: hostnme" in client.refusal()
    monkeypatch.setenv("PATH", str(client.home))
    assert "apt-get install openssh-client" in client.refusal()
