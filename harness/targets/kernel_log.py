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
_IOMMU = re.compile(
    r"DMAR:.*fault (addr|index)|IO_PAGE_FAULT|AMD-Vi: Event logged"
    r"|arm-smmu.*(Unhandled context fault|event 0x\w+ received|event: \w+ client:)"
)
_OOPS = re.compile(
    r": [0-9a-f]+ \[#\d+\]"  # the heading of any oops: its name, an error code, and a count
    r"|Kernel panic|\bOops\b|kernel BUG at|\bBUG: (?!\w+ lockup)|Unable to handle kernel"
    r"|general protection fault(?! ip)"
)
# Worth reading, but a paused or overloaded guest causes them on a sound driver.
_WARNING = re.compile(
    r"WARNING: |(?i:lockup|out of memory)|detected (expedited )?stall|blocked for more than|SXid|overwritten before"
)
# Where a line names the device at fault, the surest first: a line may also start with the IOMMU's own address.
_ADDRESS = r"(?:([0-9a-f]{4,8}):)?(?:0x)?([0-9a-f]{2}):(?:0x)?([0-9a-f]{2})\b(?!:[0-9a-f])"
_DEVICES = [re.compile(before + _ADDRESS, re.I) for before in (r"Xid \((?:PCI:)?", r"device(?:=| \[)", r"(?<![\w:])")]
# An SMMU event's first line names no device. Newer kernels follow it with one that does.
_SMMU_EVENT = re.compile(r"arm-smmu.*event 0x\w+ received")
_SMMU_CLIENT = re.compile(r"arm-smmu.*event: \w+ client:")
# The first lines of an Xid 13 name no process, or an innocent one. This last line names the process at fault.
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
        self.name = _TAG + secrets.token_hex(4)  # our workers' process name, which Xid lines quote
        self.gpu: tuple[int, ...] | None = None
        self.faults_declared = False
        self.faulted_pids: set[int] = set()  # of earlier cases that declared faults, whose lines may come late
        self.unowned: list[Finding] = []  # first lines of reports, until a later line says whose they are
        self._text = Clip()
        self._findings: list[Finding] = []

    def hear(self, line: str, foreign: bool) -> None:
        self._text.add(line.encode(errors="replace") + b"\n")
        finding, xid = self.judge(line, foreign), _XID.search(line)
        alarming = bool(finding and finding.outcome)
        owner = _OWNER.search(line)
        if owner and not self._elsewhere(line):
            self._settle(_XID, ours=alarming)
        elif _SMMU_CLIENT.search(line):
            self._settle(_SMMU_EVENT, ours=alarming)
        if finding and alarming and ((xid and xid[2] == "13" and not owner) or _SMMU_EVENT.search(line)):
            if len(self._waiting(_XID if xid else _SMMU_EVENT)) < _MAX_NOTES:
                self.unowned.append(finding)
        elif finding:
            self._keep(finding)

    def _waiting(self, kind: re.Pattern[str]) -> list[Finding]:
        return [finding for finding in self.unowned if kind.search(finding.text)]

    def _settle(self, kind: re.Pattern[str], ours: bool) -> None:
        for finding in self._waiting(kind):
            self.unowned.remove(finding)
            if ours:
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
        device = next(filter(None, (pattern.search(line) for pattern in _DEVICES)), None)
        if not (self.gpu and device):
            return False
        domain, *slot = (int(part or "-1", 16) for part in device.groups())
        return tuple(slot) != self.gpu[1:] or domain not in (-1, self.gpu[0])
