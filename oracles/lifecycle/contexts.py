from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.errors import faults
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 17_001  # words: odd, and more than 64 KiB
THREAD_WORDS, THREAD_ROUNDS = 1001, 20
LONG_WAITS = ("context", "stream", "event", "blocking_event", "download")
NO_CONTEXT = "CUDA_ERROR_INVALID_CONTEXT"


def stack(data: Data, depth: int) -> Iterator[Expected]:
    yield Expected("pops_that_gave_the_context", depth + 1)
    yield Expected("current_on_an_empty_stack", 0)
    for call in ("cuMemAlloc", "cuCtxSynchronize", "cuStreamCreate", "cuCtxPopCurrent"):
        yield Expected("without_a_context", NO_CONTEXT, call=call)
    yield Expected("pushed_again", step(data.bits("x", N), 1))


def retained(data: Data, times: int) -> Iterator[Expected]:
    yield Expected("retains_that_gave_the_context", times)
    yield Expected("after_the_releases", step(data.bits("x", N), 1))


def two_contexts(data: Data) -> Iterator[Expected]:
    x = data.bits("x", N)
    yield Expected("new_context_is_current", True)
    yield Expected("cuCtxGetFlags", 4)
    yield Expected("pointers_know_their_contexts", True)
    yield Expected("streams_know_their_contexts", True)
    yield Expected("cuMemcpyPeer", step(x, 1))
    yield Expected("cuMemcpyPeerAsync_after_an_event_of_the_other_context", step(x, 1, 2))
    yield Expected("popped_in_order", True)
    yield Expected("current_after_the_destroy", True)
    yield Expected("first_context_lives", step(x, 1, 2, 3))


def churn(data: Data, rounds: int) -> Iterator[Expected]:
    for turn in range(rounds):
        yield Expected("worked", step(data.bits("x", N), turn), turn=turn)
        yield Expected("memory_of_the_destroyed_context", "CUDA_ERROR_INVALID_VALUE", turn=turn)
    yield Expected("leak", "none")


def turnover(data: Data, kind: str, made: int, live: int) -> Iterator[Expected]:
    yield Expected("word_from_each", data.bits("words", made), kind=kind)


def patient(data: Data, ms: int) -> Iterator[Expected]:
    for wait in LONG_WAITS:
        yield Expected("after_wait", step(data.bits("x", THREAD_WORDS), 1), wait=wait)


def new_thread(data: Data) -> Iterator[Expected]:
    yield Expected("current_in_a_new_thread", 0)
    yield Expected("cuMemAlloc_in_a_new_thread", NO_CONTEXT)
    yield Expected("current_after_another_thread_let_go", True)


def relay(data: Data) -> Iterator[Expected]:
    yield Expected("relay", step(data.bits("x", N), 0, 1, 2))


def crowd(data: Data, threads: int, stream: str) -> Iterator[Expected]:
    for index, x in enumerate(data.bits("x", (threads, THREAD_WORDS))):
        yield Expected("chain", step(x, *range(index, index + THREAD_ROUNDS)), thread=index)


def fault(data: Data, kind: str, seen_by: str) -> Iterator[Expected]:
    yield from faults.fault(data, kind, seen_by)
    yield Expected("other_thread_gets_the_same_code", True)
