import pytest

from gpuvet import config
from gpuvet.result import Key, Result
from gpuvet.run import evidence
from gpuvet.run.collectors import Followed
from gpuvet.run.session import Session
from gpuvet.targets.deadlines import Deadlines
from gpuvet.targets.kernel_log import KernelLog, last_words

OURS = "NVRM: Xid (PCI:0000:01:00): 31, pid=630, name=python3, channel 0x0000000a, MMU Fault"
SMMU_CLIENT = "arm-smmu-v3 arm-smmu-v3.0.auto: event: F_TRANSLATION client: {} sid: 0x100 ssid: 0x0 iova: 0x1000"


@pytest.fixture
def log():
    log = KernelLog()
    log.gpu = (0, 1, 0)
    return log


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (OURS, "error"),
        ("NVRM: Xid (0000:01:00): 13, 0003 00000000", "error"),
        ("NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 94, pid='<unknown>', name=<unknown>, Contained", "error"),
        ("NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.", "error"),
        ("NVRM: The NVIDIA GPU has fallen off the bus and is not responding", "error"),
        ("DMAR: [DMA Read NO_PASID] Request device [01:00.0] fault addr 0xfff00000 [fault reason 0x06]", "error"),
        ("nvidia 0000:01:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000e address=0x0 flags=0x0020]", "error"),
        ("AMD-Vi: Event logged [IO_PAGE_FAULT device=01:00.0 domain=0x000e]", "error"),
        ("arm-smmu-v3 arm-smmu-v3.0.auto: event 0x10 received:", "error"),
        ("BUG: kernel NULL pointer dereference, address: 0000000000000000", "crash"),
        ("Oops: 0002 [#1] PREEMPT SMP NOPTI", "crash"),
        ("general protection fault, probably for non-canonical address 0xdead: 0000 [#1]", "crash"),
        ("kernel BUG at mm/slub.c:379!", "crash"),
        ("divide error: 0000 [#1] SMP", "crash"),
        ("invalid opcode: 0000 [#2] PREEMPT SMP NOPTI", "crash"),
        ("stack segment: 0000 [#1]", "crash"),
        ("Internal error: synchronous external abort: 0000000096000010 [#1] SMP", "crash"),
        ("Kernel panic - not syncing: Hard LOCKUP", "crash"),
        ("DMAR: [DMA Read NO_PASID] Request device [0x01:0x00.0] fault addr 0x1000 [fault reason 0x06]", "error"),
        ("iommu ivhd0: AMD-Vi: Event logged [ILLEGAL_DEV_TABLE_ENTRY device=0000:01:00.0 pasid=0x00000]", "error"),
        ("pci 0000:00:00.2: AMD-Vi: Event logged [IO_PAGE_FAULT device=01:00.0 domain=0x000e]", "error"),
        (SMMU_CLIENT.format("0000:01:00.0"), "error"),
    ],
)
def test_lines_that_fail_a_case(log, line, outcome):
    assert log.judge(line, foreign=False).outcome == outcome


@pytest.mark.parametrize(
    "line",
    [
        OURS.replace("01:00", "41:00"),
        OURS.replace("0000:01", "0001:01"),
        OURS.replace("python3", "gpuvet-00000000"),
        "DMAR: [DMA Write] Request device [00:1f.2] fault addr 0x1000",
        "nvidia-nvswitch0: SXid (PCI:0000:01:00.0): 12028, Non-fatal",
        "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!",
        "WARNING: CPU: 0 PID: 7 at drivers/x.c:1",
        "DMAR: [DMA Write NO_PASID] Request device [0x00:0x02.0] fault addr 0x1000 [fault reason 0x05]",
        "DMAR: [INTR-REMAP] Request device [0xf0:0x1f.0] fault index 0x0 [fault reason 0x25]",
        "iommu ivhd0: AMD-Vi: Event logged [INVALID_DEVICE_REQUEST device=0001:01:00.0 pasid=0x00000]",
        SMMU_CLIENT.format("0006:01:00.0"),
        "watchdog: Watchdog detected hard LOCKUP on cpu 2",
        "BUG: spinlock lockup suspected on CPU#1, python3/7",
        "rcu: INFO: rcu_preempt self-detected stall on CPU",
        "rcu: INFO: rcu_sched detected stalls on CPUs/tasks:",
        "Memory cgroup out of memory: Killed process 7 (python3)",
    ],
)
def test_lines_that_are_only_noted(log, line):
    assert log.judge(line, foreign=False).outcome is None


@pytest.mark.parametrize(
    "line",
    [
        "traps: x[7] general protection fault ip:40 sp:7f",
        "traps: x[7] trap divide error ip:40 sp:7f error:0",
        "eth0: link up",
        "DEBUG: on",
        "NMI watchdog: Enabled. Permanently consumes one hw-PMU counter.",
    ],
)
def test_lines_that_are_nothing(log, line):
    assert log.judge(line, foreign=False) is None


def test_only_proof_excuses_an_xid(log):
    assert "another process" in log.judge(OURS, foreign=True).text
    assert log.judge(OURS.replace("python3", log.name), foreign=False).outcome == "error"
    log.gpu = None
    assert log.judge(OURS.replace("01:00", "41:00"), foreign=False).outcome == "error"


def test_a_declared_fault_covers_only_the_xids_of_a_faulty_kernel(log):
    log.faults_declared = True
    assert log.judge(OURS, foreign=False) is None
    assert log.judge(OURS.replace(": 31,", ": 79,"), foreign=False).outcome == "error"
    log.faults_declared, log.faulted_pids = False, {630}
    assert log.judge(OURS, foreign=False) is None
    assert log.judge(OURS.replace("630", "631"), foreign=False).outcome == "error"


@pytest.mark.parametrize(
    ("last_line", "alarmed"),
    [
        ("NVRM: Xid (PCI:0000:01:00): 13, pid=1355, name=gpuvet-00000000, Graphics Exception: channel 0xa", False),
        ("NVRM: Xid (PCI:0000:01:00): 13, pid=1355, name=python3, Graphics Exception: channel 0xa", True),
        ("NVRM: Xid (PCI:0000:41:00): 13, pid=1355, name=gpuvet-00000000, Graphics Exception: channel 0xa", True),
        ("nothing more", True),
    ],
)
def test_the_last_line_of_an_xid_13_says_whose_the_others_are(log, last_line, alarmed):
    log.hear("NVRM: Xid (PCI:0000:01:00): 13, Graphics SM Warp Exception on (GPC 1, TPC 4, SM 0): Misaligned", False)
    log.hear(f"NVRM: Xid (PCI:0000:01:00): 13, pid=7, name={log.name}, Graphics Exception: ESR 0x519730=0x3", False)
    log.hear(last_line, False)
    assert log.alarmed == alarmed == any(finding.outcome for finding in log.take()[0])


@pytest.mark.parametrize(("client", "alarmed"), [("0000:01:00.0", True), ("0000:02:00.0", False), (None, True)])
def test_an_smmu_event_goes_with_the_line_that_names_its_device(log, client, alarmed):
    log.hear("arm-smmu-v3 arm-smmu-v3.0.auto: event 0x10 received:", False)
    log.hear(SMMU_CLIENT.format(client) if client else "nothing more", False)
    assert log.alarmed == alarmed


def test_the_last_line_of_one_report_excuses_no_other_report(log):
    log.hear("NVRM: Xid (PCI:0000:01:00): 13, Graphics SM Warp Exception on (GPC 1, TPC 4, SM 0)", False)
    log.hear(SMMU_CLIENT.format("0000:02:00.0"), False)
    assert log.take()[0][-1].outcome == "error"
    log.hear("arm-smmu-v3 arm-smmu-v3.0.auto: event 0x10 received:", False)
    log.hear("NVRM: Xid (PCI:0000:01:00): 43, pid=9, name=gpuvet-00000000, channel 0xa", False)
    assert log.alarmed


def test_a_flood_of_warnings_does_not_hide_an_xid(log):
    for _ in range(1000):
        log.hear("WARNING: again", False)
    log.hear(OURS, False)
    assert log.alarmed and len(log.take()[0]) < 20 and not log.alarmed


@pytest.mark.parametrize(
    ("own", "line", "outcome"),
    [
        ("pass", OURS, "error"),
        ("wrong", OURS, "error"),
        ("error", "Oops: 0002", "crash"),
        ("hang", "Oops: 0002", "hang"),
    ],
)
def test_the_kernels_word_outranks_a_lesser_failure(tmp_path, own, line, outcome):
    session = Session("t", config.Local(), Deadlines(), tmp_path, trace=False)
    session.kernel_log.hear(line, False)
    result = Result(Key("t", "a"), own, summary="its own")
    evidence.complete(result, session, None, Followed([]))
    told = " ".join([result.summary, *result.details])
    assert result.outcome == outcome and line in told and ("its own" in told) == (own != "pass")
    assert session.needs_health_check


def test_last_words():
    assert (
        last_words("login:\r\n[ 9.1] Kernel panic - not syncing: x\r\nmore") == "[ 9.1] Kernel panic - not syncing: x"
    )
    assert last_words("login:") is None
