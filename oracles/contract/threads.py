from collections.abc import Iterator
from itertools import product

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

THREADS = 3
NONE, PRIMARY, SECOND = "-", "P", "S"

Move = tuple[int, str, str]  # a thread, what it does, and to which context


def moves(data: Data, contexts: int) -> list[Move]:
    """First one thread borrows a context while the others hold theirs. Then each makes every move, in any order."""
    names = (PRIMARY, SECOND)[:contexts]
    kinds = [*product(("push", "push", "set"), names), *((verb, NONE) for verb in ("pop", "pop", "set", "exit"))]
    every = [(thread, *kind) for thread in range(THREADS) for kind in kinds] * 2
    opening = [(1, "set", PRIMARY), (2, "push", names[-1]), (0, "push", names[-1]), (0, "pop", NONE)]
    return opening + [every[at] for at in data.bits("order", len(every)).argsort(kind="stable")]


def stacks(data: Data, contexts: int) -> Iterator[Expected]:
    held: list[list[str]] = [[] for _ in range(THREADS)]
    if contexts > 1:
        held[0].append(SECOND)
        yield Expected("after_cuCtxCreate", SECOND + NONE * (THREADS - 1))
    for number, (thread, verb, context) in enumerate(moves(data, contexts)):
        stack = held[thread]
        if verb == "pop":
            yield Expected("popped", stack[-1] if stack else NONE, move=number)
        del stack[{"push": len(stack), "exit": 0}.get(verb, -1) :]
        stack += [] if context == NONE else [context]
        current = "".join(stack[-1] if stack else NONE for stack in held)
        yield Expected("current_by_thread", current, move=number, thread=thread, did=verb, context=context)
    if contexts > 1:
        yield Expected("after_cuCtxDestroy", PRIMARY, thread="destroyed_it")
        yield Expected("after_cuCtxDestroy", PRIMARY, thread="had_another")
        yield Expected("after_cuCtxDestroy", SECOND, thread="had_it")
        yield Expected("use_of_the_destroyed_context", "CUDA_ERROR_CONTEXT_IS_DESTROYED")
