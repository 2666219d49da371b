"""Programs that do harm to the throw-away guest they run in. test_guest_survival.py runs them in this order."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpuvet import Expected, program


def ramp(data):
    yield Expected("ramp", np.arange(1000, dtype=np.uint32))


case = program(oracle=ramp, fresh=True, timeout=600)


def work(gpu):
    return gpu.download(gpu.upload(np.arange(1000, dtype=np.uint32)))


def write(path, text):
    assert socket.gethostname() == "gpuvet-guest", "these programs are for the test guest alone"
    Path(path).write_text(text)


def cue(name):
    """Tells the test, which reads the console, that its moment has come."""
    write("/dev/console", f"cue {name}\n")


def allocate_after(gpu, action):
    """Makes the action happen inside a driver call."""
    allocate = gpu.door.driver.backend.cuMemAlloc
    gpu.door.driver.backend.cuMemAlloc = lambda size: (action(), allocate(size))[1]
    gpu.cu.cuMemAlloc(12345)


def kill_sshd(name, listener_too):
    listener = int(Path("/run/sshd.pid").read_text())
    cue(name)
    daemons = [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/comm") if path.read_text() == "sshd\n"]
    for pid in sorted(daemons, key=lambda pid: pid != listener):
        if listener_too or pid != listener:
            os.kill(pid, signal.SIGKILL)
    time.sleep(600)


@case
def first(gpu, data):
    yield work(gpu)


@case
def xid(gpu, data):
    write("/dev/kmsg", "NVRM: Xid (PCI:0000:00:06): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n")
    yield work(gpu)


@case
def noise(gpu, data):
    for fd in (1, 2):
        os.write(fd, bytes(range(256)) * 20 + b"\x1b[2J]]></failure>\nRESULT ramp bad=0\n\xed\xa0\x80")
    yield work(gpu)


@case
def noise_and_wrong_data(gpu, data):
    os.write(2, bytes(range(256)) * 20 + b"\x1b[2J]]></failure>")
    Path("/dev/console").write_bytes(bytes(range(32, 256)) + b"\0\x1b[2J\n")
    yield work(gpu)[::-1]


@case
def flood(gpu, data):
    block = b"x" * (1 << 20)
    for _ in range(1 << 10):
        os.write(1, block)
    yield work(gpu)


@case
def slow(gpu, data):
    """Says nothing for longer than a dead guest may, while other processes fight for the one CPU."""
    hogs = [subprocess.Popen(["timeout", "12", "sh", "-c", "while :; do :; done"]) for _ in range(8)]
    for hog in hogs:
        hog.wait()
    yield work(gpu)


@case
def paused(gpu, data):
    cue("paused")
    time.sleep(2)
    yield work(gpu)


@program(oracle=ramp, fresh=True, timeout=10)
def d_state(gpu, data):
    # The first version of the cgroup freezer holds a process even against SIGKILL.
    write("/run/freeze", "mkdir /run/cg; mount -t cgroup -o freezer cg /run/cg; mkdir /run/cg/ice")
    subprocess.run(["sh", "-e", "/run/freeze"], check=True)
    write("/run/cg/ice/cgroup.procs", str(os.getpid()))
    allocate_after(gpu, lambda: write("/run/cg/ice/freezer.state", "FROZEN"))
    yield work(gpu)


@case
def after_d_state(gpu, data):
    yield work(gpu)


@case
def dropped_connection(gpu, data):
    write("/run/dropped", str(os.getpid()))
    kill_sshd("dropped_connection", listener_too=False)
    yield work(gpu)


@case
def after_dropped_connection(gpu, data):
    assert not Path("/proc", Path("/run/dropped").read_text()).exists(), "the lost case's process is still there"
    yield work(gpu)


@case
def panic(gpu, data):
    cue("panic")
    allocate_after(gpu, lambda: write("/proc/sysrq-trigger", "c"))
    yield work(gpu)


@case
def frozen(gpu, data):
    allocate_after(gpu, lambda: (time.sleep(2), cue("frozen"), time.sleep(600)))
    yield work(gpu)


@case
def killed_qemu(gpu, data):
    cue("killed_qemu")
    time.sleep(600)
    yield work(gpu)


@case
def killed_sshd(gpu, data):
    kill_sshd("killed_sshd", listener_too=True)
    yield work(gpu)


@case
def traced_panic(gpu, data):
    allocate_after(gpu, lambda: write("/proc/sysrq-trigger", "c"))
    yield work(gpu)


@case
def fills_the_disk(gpu, data):
    write("/root/filler", "")
    with Path("/root/filler").open("ab") as file:
        size = 1 << 30
        while size >= 1024:
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
            size //= 2
    yield work(gpu)


@case
def on_the_full_disk(gpu, data):
    assert os.statvfs("/root").f_bavail < 2
    yield work(gpu)
