"""The real guest that `make guest` builds, and finding the QEMU that a run has started."""

import functools
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from conftest import ROOT, need

GUEST = ROOT / "build/guest"
INSTALL = "apt-get install qemu-system-x86 mmdebstrap fakeroot e2fsprogs cpio kmod openssh-client"


@functools.cache
def _entry():
    for tool in ("qemu-system-x86_64", "mmdebstrap", "fakeroot", "mke2fs", "cpio", "depmod", "ssh-keygen"):
        need(tool, INSTALL)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "gpuvet.toml")
        done = subprocess.run([ROOT / "guest/build.sh", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return file.read_text()


def configure(project, extra=""):
    """Gives the project the target guest-vm, building the guest if it is not up to date."""
    return project.write("gpuvet.toml", _entry() + extra)


def qemus(folder):
    """The pids of the processes, QEMU and its guard, whose console is below the folder."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            line = (process / "cmdline").read_text(errors="replace")
            if f"id=gpuvet-console,append=on,path={folder}/" in line:
                found[int(process.name)] = line.partition("\0")[0]
    return found


def qemu_pid(folder):
    return next((pid for pid, program in qemus(folder).items() if "qemu-system" in program), None)
