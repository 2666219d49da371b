"""A user's program that ends in whatever way its case is named, and ways to look at what a run leaves."""

import time
import xml.etree.ElementTree as ET
from pathlib import Path

SOURCE = """
import ctypes, signal, subprocess

def oracle(data, how):
    yield Expected("x", data.bits("x", 100), n=100)

@program(oracle=oracle, cases={{"how": {ways!r}}}, timeout={timeout})
def run(gpu, data, how):
    how = os.environ.get("TOY_" + how, how).rstrip("0123456789")
    print("pid", os.getpid())
    x = gpu.alloc(100)
    size = 300 if how == "wrong" or (how == "odd" and data.seed % 2) else 400
    gpu.cu.cuMemcpyHtoD(x, data.bits("x", 100), size)
    if how == "skip":
        raise Skip("not today")
    if how == "error":
        gpu.cu.cuMemFree(12345)
    if how == "crash":
        gpu.door.recorded("cuCrash(1)", lambda: ctypes.string_at(8))
    if how == "hang":
        child = subprocess.Popen(["sleep", "600"])
        with open(os.environ.get("TOY_PIDS", os.devnull), "w") as file:
            print(os.getpid(), os.getppid(), child.pid, file=file)
        gpu.door.recorded("cuHang(2)", lambda: time.sleep(600))
    if how == "lost":
        supervisor = int(open(f"/proc/{{os.getppid()}}/stat").read().split()[3])
        gpu.door.recorded("cuLose(3)", lambda: (os.kill(supervisor, signal.SIGKILL), time.sleep(600)))
    if how == "broken":
        1 / 0
    if how == "quits":
        os._exit(0)
    if how == "silent":
        return
    if how == "forges":
        print(next(oracle(data, how)).line())
        return
    if how == "overrun":
        gpu.cu.cuMemsetD8(x.ptr + 400, 7, 3)
    if how == "noisy":
        os.write(1, b"\\x1b[2J\\x00\\xff<b>]]>&" * 100_000)
        gpu.cu.cuMemFree(12345)
    gpu.metric("speed", [1, 2, 3, 4, 5], "GB/s")
    yield gpu.download(x)
    if how == "extra":
        yield 1
    if how == "late":
        os.abort()
"""


def toy(project, *ways, timeout=60, name="mine/toy.py"):
    return project.program(name, SOURCE.format(ways=list(ways), timeout=timeout))


def case(how):
    return f"mine/toy[how={how}]"


def junit_cases(path):
    return {element.get("name"): element for element in ET.parse(path).iter("testcase")}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def hung_pids(project):
    """Once a toy hangs: its pid, the fork server's and its own child's."""
    file = Path(project.env["TOY_PIDS"])
    return [int(pid) for pid in eventually(lambda: file.exists() and file.read_text().split())]
