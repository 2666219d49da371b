"""Which lines of the target's kernel log fail the case that they appear in."""

import re
import secrets
from typing import NamedTuple

from gpuvet.guest_runner.supervisor.wire import Clip
from gpuvet.result import Facts, Outcome

PROGRAM_XIDS = {13, 31, 43, 45}  # what a faulty kernel causes on a sound driver
_TAG = "gpuvet-"
_MAX_NOTES = 10

_XID = re.compile(r"NVRM: Xid \(([^)]*)\): (\d+)")
_OFF_THE_BUS = re.compile(r"NVRM:.*fallen off the bus")
_IOMMU = re.compile(r"DMAR:.*fault (addr|index)|IO_PAGE_FAULT|arm-smmu.*(Unhandled context fault|event 0x\w+ received)")
_OOPS = re.compile(
    r"Kernel panic|\bOops\b|kernel BUG at|\bBUG: (?!soft lockup|workqueue lockup)|Unable to handle kernel"
    r"|general protection fault(?! ip)"
)
# Worth reading, but a paused or overloaded guest causes them on a sound driver.
_WARNING = re.compile(r"WARNING: |lockup|blocked for more than|Out of memory|SXid|overwritten before")
_PCI = re.compile(
    r"(?<![\w:])(?:PCI:|device=)?(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?![\w:]*:[0-9a-f])", re.I
)
# An Xid 13's first lines name no process, or whichever one was in the driver. This line ends it, and names the owner.
_OWNER = re.compile(r"NVRM: Xid \([^)]*\): (13, .*Graphics Exception: (channel|ChID)|43, )")
_PROCESS = re.compile(r"\bpid=(\d+)(?:, name=([^,]+))?")


class Finding(NamedTuple):
    outcome: Outcome | None  # None: only noted
    text: str


def last_words(console: str) -> str | None:
    """The first line of a console's text that tells of a kernel crash."""
    return next((line.strip() for line in console.splitlines() if _OOPS.search(line)), None)


def address(facts: Facts) -> tuple[int, ...] | None:
    """The GPU's PCI address, or None if any address may be its."""
    found = tuple(facts.attributes.get(f"PCI_{part}_ID", 0) for part in ("DOMAIN", "BUS", "DEVICE"))
    return found if any(found) and not facts.software else None


class KernelLog:
    """Gathers the lines of the case under way."""

    def __init__(self) -> None:
        self.name = _TAG + secrets.token_hex(4)  # of our workers: the driver logs it, whatever their pid namespace
        self.gpu: tuple[int, ...] | None = None
        self.faults_declared = False
        self.faulted_pids: set[int] = set()  # of earlier cases that declared faults, whose lines may come late
        self.unowned: list[Finding] = []  # the first lines of an Xid 13, whose last line will name the process
        self._text = Clip()
        self._findings: list[Finding] = []

    def hear(self, line: str, foreign: bool) -> None:
        self._text.add(line.encode(errors="replace") + b"\n")
        finding, xid = self.judge(line, foreign), _XID.search(line)
        alarming = bool(finding and finding.outcome)
        owner = _OWNER.search(line)
        if owner and not self._elsewhere(line):
            for earlier in self.unowned if alarming else ():
                self._keep(earlier)
            self.unowned = []
        if finding and alarming and xid and xid[2] == "13" and not owner:
            self.unowned = [*self.unowned, finding][:_MAX_NOTES]
        elif finding:
            self._keep(finding)

    def _keep(self, finding: Finding) -> None:
        if sum(bool(kept.outcome) == bool(finding.outcome) for kept in self._findings) < _MAX_NOTES:
            self._findings.append(finding)

    @property
    def alarmed(self) -> bool:
        return any(finding.outcome for finding in (*self._findings, *self.unowned))

    def take(self) -> tuple[list[Finding], str]:
        taken = [*self._findings, *self.unowned], self._text.text()
        self._findings, self.unowned, self._text = [], [], Clip()
        return taken

    def judge(self, line: str, foreign: bool) -> Finding | None:
        """`foreign`: the target has proven that the pid in the line is another process's."""
        xid = _XID.search(line)
        if not (xid or _OFF_THE_BUS.search(line) or _IOMMU.search(line)):
            if _OOPS.search(line):
                return Finding("crash", f"the kernel logged: {line}")
            return Finding(None, f"the kernel logged: {line}") if _WARNING.search(line) else None

        if self._elsewhere(line):
            return Finding(None, f"on another device: {line}")
        process = _PROCESS.search(line)
        name = (process and process[2]) or ""
        if foreign or (name.startswith(_TAG) and name != self.name):
            return Finding(None, f"from another process: {line}")
        declared = self.faults_declared or (process and int(process[1]) in self.faulted_pids)
        if xid and int(xid[2]) in PROGRAM_XIDS and declared:
            return None
        return Finding("error", f"the kernel logged: {line}")

    def _elsewhere(self, line: str) -> bool:
        """Whether the line names a PCI device, and it is not our GPU."""
        xid = _XID.search(line)
        if not (self.gpu and (device := _PCI.search(xid[1] if xid else line))):
            return False
        domain, *slot = (int(part or "-1", 16) for part in device.groups())
        return tuple(slot) != self.gpu[1:] or domain not in (-1, self.gpu[0])
