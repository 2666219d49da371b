"""Booting a real guest: host keys, failures to boot, QEMU's end, and the entry that `make guest` writes."""

import signal
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from conftest import ROOT
from gpuvet import config
from gpuvet.errors import Broken
from gpuvet.targets.qemu import QemuTransport
from guests import GUEST, configure, qemu_pid, qemus
from toy import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]


@pytest.fixture(autouse=True)
def own_home(project, monkeypatch):
    """A guest's key is also looked for in ~/.ssh."""
    configure(project)
    monkeypatch.setenv("HOME", str(project.path))


def transport(project, **changes):
    target = config.load(configure(project)).target("guest-vm")
    changes["args"] = f"{target.args} {changes.get('args', '')}"
    return closing(QemuTransport(msgspec.structs.replace(target, **changes), project.path / "run", 1))


def output(guest, script):
    pipe = guest.open(["sh", "-c", script])
    with closing(pipe):
        return pipe.reader.read().decode()


def listening(pid):
    """The local addresses, as /proc spells them, on which the process accepts TCP."""
    own = {str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [row.split() for file in Path("/proc/net").glob("tcp*") for row in file.read_text().splitlines()[1:]]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]


def test_one_boot_from_login_to_reset(project):
    (project.path / "a,b c.img").symlink_to(GUEST / "root.img")
    project.write("qemu-wrapper", '#!/bin/sh\nqemu-system-x86_64 "$@"\n').chmod(0o755)
    changes = {"image": project.path / "a,b c.img", "binary": "./qemu-wrapper", "args": "-device edu"}
    with transport(project, **changes) as guest:
        assert "0x11e8" in output(guest, "cat /sys/bus/pci/devices/*/device")
        assert "No module named 'numpy'" in output(guest, "python3 -c 'import numpy' 2>&1")
        assert listening(qemu_pid(project.path)) == ["0100007F"]
        assert guest.cause_of_death() == ""

        # What the guest prints after it has booted earns no trust.
        block = "echo -----BEGIN SSH HOST KEY KEYS-----; cat /run/new.pub; echo -----END SSH HOST KEY KEYS-----"
        waiting = guest.open(["sh", "-c", "read _; echo b >/proc/sysrq-trigger"])
        output(guest, f"ssh-keygen -q -t ed25519 -N '' -f /run/new; ({block}) >/dev/console; mv /run/new /run/host_key")
        with pytest.raises(Broken, match=r"host key of qemu-a-b-c.img .* has changed"):
            guest.open(["true"])

        waiting.write(b"\n")
        assert eventually(guest.cause_of_death, 600) == "the guest was reset"
        waiting.close()
    eventually(lambda: not qemus(project.path), 30)


def test_with_known_hosts_the_console_is_not_trusted_and_the_remedy_works(project):
    known = project.write("known_hosts", "")
    with transport(project, known_hosts=known) as guest, pytest.MonkeyPatch.context() as patch:
        refusals, log_in = [], guest._log_in

        def obeying(argv):  # as a user would between two runs, had the guest kept its key
            try:
                return log_in(argv)
            except Broken as error:
                refusals.append(str(error))
                if "is unknown" in str(error):
                    subprocess.run(["sh", "-c", str(error).splitlines()[-1]], check=True)
                raise

        patch.setattr(guest, "_log_in", obeying)
        assert output(guest, "echo in") == "in\n"
    assert any("host key of qemu-root.img" in text and "is unknown" in text for text in refusals)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"args": "-device no-such-gpu"}, "QEMU exited with status 1: .*'no-such-gpu' is not a valid device"),
        ({"initrd": None, "append": "console=ttyS0 quiet"}, "Unable to mount root fs"),
        ({"kernel": None, "initrd": None, "append": "", "boot_timeout": 2}, "in 2 s"),
        ({"image": Path("/no/such.img")}, "image does not exist: /no/such.img"),
        ({"binary": "no-such-qemu"}, "cannot find the program no-such-qemu"),
        ({"args": "-daemonize"}, "take -daemonize out"),
        ({"args": "-name 'open"}, "No closing quotation"),
    ],
)
def test_a_failure_to_boot_says_why(project, changes, words):
    with transport(project, **changes) as guest, pytest.raises(Broken) as raised:
        guest.open(["true"])
    raised.match(f"^[^\n]*{words}")
    eventually(lambda: not qemus(project.path), 30)


def test_an_image_with_its_own_boot_loader_is_booted(project):
    # A boot sector that prints on the first serial port, then has QEMU's isa-debug-exit end it.
    code = b"\xba\xf8\x03" + b"".join(bytes([0xB0, letter, 0xEE]) for letter in b"from the disk\n")
    code += b"\xba\x01\x05\xee"
    image = project.path / "disk.img"
    image.write_bytes((code.ljust(510, b"\0") + b"\x55\xaa").ljust(1 << 20, b"\0"))
    changes = {"image": image, "kernel": None, "initrd": None, "append": "", "args": "-device isa-debug-exit"}
    with transport(project, **changes) as guest, pytest.raises(Broken, match="console ended with:\n  from the disk"):
        guest.open(["true"])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_qemu_does_not_outlive_gpuvet(project, number):
    project.write("qemu-wrapper", '#!/bin/sh\nqemu-system-x86_64 "$@" -S\n').chmod(0o755)
    configure(project, 'binary = "./qemu-wrapper"\n')
    process = project.start("run", "--target=guest-vm", "--out=run", "p2/seq5")
    try:
        eventually(lambda: qemu_pid(project.path), 120)
        process.send_signal(number)
        process.communicate(timeout=120)
    finally:
        process.kill()
    eventually(lambda: not qemus(project.path), 30)


def add_target(file):
    argv = [sys.executable, ROOT / "guest/add_target.py", GUEST, file]
    return subprocess.run(argv, capture_output=True, text=True, check=False)


def test_make_guest_keeps_the_users_entries(project):
    file = configure(project)
    own = b'\xef\xbb\xbf# mine\r\n[targets.lab]\r\nkind = "local"'
    file.write_bytes(own)
    assert [add_target(file).returncode for _ in range(2)] == [0, 0]
    assert file.read_bytes().startswith(own) and list(config.load(file).targets) == ["lab", "guest-vm"]

    for text, status in (('[targets."guest-vm"]\nkind = "local"\n', 0), ("targets = {}\n", 1), ("[oops", 1)):
        file.write_text(text)
        done = add_target(file)
        assert (done.returncode, file.read_text()) == (status, text)
        shown = (done.stdout + done.stderr).partition(" is:\n")[2]
        assert tomllib.loads(shown)["targets"]["guest-vm"]["kind"] == "qemu"
