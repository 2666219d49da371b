"""A real sshd on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from conftest import need
from toy import eventually


def make_key(path, kind="ed25519", passphrase="", *options):
    keygen = need("ssh-keygen", "apt-get install openssh-client")
    subprocess.run([keygen, "-q", "-t", kind, "-N", passphrase, "-f", path, *options], check=True)
    return Path(f"{path}.pub").read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, folder, *extra):
        sshd = need("sshd", "apt-get install openssh-server")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.name = f"[127.0.0.1]:{self.port}"
        self.keys = {kind: make_key(folder / kind, kind) for kind in ("ed25519", "ecdsa")}
        (folder / "authorized").write_text(make_key(folder / "id") + make_key(folder / "locked", passphrase="secret"))
        options = [f"ListenAddress=127.0.0.1:{self.port}", f"AuthorizedKeysFile={folder}/authorized", "PidFile=none"]
        options += [f"SetEnv=HOME={folder}"]  # no start-up file of the real home
        options += ["StrictModes=no", *(f"HostKey={folder / kind}" for kind in self.keys), *extra]
        argv = [sshd, "-D", "-f", os.devnull, "-E", folder / "log", *(f"-o{option}" for option in options)]
        self.process = subprocess.Popen(argv)
        eventually(lambda: listening(self.port))

    def configure(self, project, known=None, **changes):
        known = f"{self.name} {self.keys['ed25519']}" if known is None else known
        table = {"kind": "ssh", "host": "127.0.0.1", "port": self.port, "device": "software", "python": sys.executable}
        table |= {"identity_file": str(self.folder / "id"), "known_hosts": str(project.write("known hosts", known))}
        table |= {"workdir": str(self.folder / "work"), "ssh_config": os.devnull} | changes
        lines = [f"{key} = {value!r}" for key, value in table.items() if value is not None]
        env = f"env = {{ TOY_PIDS = '{project.path}/pids' }}"
        project.write("gpuvet.toml", "\n".join(["[targets.guest-vm]", "kernel_log = false", env, *lines]))
        project.env |= {"SSH_AUTH_SOCK": "", "TOY_PIDS": f"{project.path}/pids"}

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")
