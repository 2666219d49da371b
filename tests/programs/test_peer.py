"""Whatever happens to a peer process becomes the case's outcome, with the peer's call named."""

import pytest

PROGRAM = """
import signal
from gpuvet.programs.support.peer import Peer
from gpuvet.programs.support.work import enter_primary

def script(gpu):
    enter_primary(gpu)
    number = yield
    {misbehave}
    yield number + 1

@program(oracle=lambda data: [Expected("answer", 42)], fresh=True, context=False)
def run(gpu, data):
    peer = Peer(gpu, "helper", script(gpu))
    peer.hear()
    yield peer.ask(41)
    peer.exit()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("misbehave", "outcome", "words"),
    [
        ("pass", "pass", ""),
        ("gpu.cu.cuMemAlloc(0)", "error", "in the helper, cuMemAlloc(bytesize=0) returned CUDA_ERROR_INVALID_VALUE"),
        ("gpu.door.recorded('cuX()', lambda: signal.raise_signal(11))", "crash", "SIGSEGV in the helper's cuX()"),
        ("gpu.door.recorded('cuX()', lambda: os._exit(0))", "crash", "status 0 in the helper's cuX()"),
        ("gpu.door.recorded('cuX()', lambda: time.sleep(60))", "hang", "the helper's cuX() did not return"),
        ("1 / 0", "broken", "ZeroDivisionError"),
    ],
)
def test_the_peers_fate_is_the_cases(project, misbehave, outcome, words):
    project.program("own/pair.py", PROGRAM.format(misbehave=misbehave))
    (result,) = [r for case, r in project.run("own", "--timeout-scale=0.1").results.items() if case == "own/pair"]
    assert result.outcome == outcome
    assert words in result.summary
