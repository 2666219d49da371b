"""Each thread has a stack of contexts of its own, and its calls go to the top of that stack."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cuda.bindings import driver

from gpuvet import Data, Gpu, program
from gpuvet.oracles.contract import threads as oracle
from gpuvet.oracles.contract.threads import NONE, PRIMARY, SECOND, THREADS
from gpuvet.programs.support.work import create_context

_OWNER = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT


class _Threads:
    """Threads that take turns, and the contexts that they know by name."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._pools = [ThreadPoolExecutor(1) for _ in range(THREADS)]
        self._answers: dict[str, dict[str, object]] = {NONE: {}}
        self.contexts: dict[str, Any] = {NONE: 0}
        for thread in range(THREADS):
            gpu.defer(self.replace, thread)  # a pool starts its thread only when given work

    def run(self, thread: int, job: Callable[..., Any], *args: Any) -> Any:
        return self._pools[thread].submit(job, *args).result()

    def replace(self, thread: int) -> None:
        self._pools[thread].shutdown()
        self._pools[thread] = ThreadPoolExecutor(1)

    def learn(self, name: str, context: Any) -> None:
        """While it is current."""
        self._gpu.cu.cuCtxSetCurrent(context)
        self.contexts[name], self._answers[name] = context, self._ask()

    def name(self, context: Any) -> str:
        return next((name for name, known in self.contexts.items() if int(known) == int(context or 0)), "unknown")

    def current(self, thread: int) -> str:
        """The name of the thread's context, if every call agrees on it."""
        answers = self.run(thread, self._ask)
        names = {
            call: "".join(name for name, known in self._answers.items() if known.get(call) == answers.get(call))
            for call in ("cuCtxGetCurrent", "cuMemAlloc", "cuStreamGetCtx", "cuCtxGetId", "cuCtxGetFlags")
        }
        if len(set(names.values())) == 1:
            return names["cuCtxGetCurrent"] or "unknown"
        return "(" + "+".join(f"{call}:{name or answers.get(call)}" for call, name in names.items()) + ")"

    def _ask(self) -> dict[str, object]:
        """What the calls that depend on the current context say. Those that find none are left out."""
        cu = self._gpu.cu
        answers: dict[str, object] = {"cuCtxGetCurrent": int(cu.cuCtxGetCurrent()) or None}
        for call, args in {"cuMemAlloc": [4], "cuStreamGetCtx": [0], "cuCtxGetId": [0], "cuCtxGetFlags": []}.items():
            status, (answer,) = self._gpu.door.attempt(call, *args)
            if call == "cuMemAlloc" and status == "CUDA_SUCCESS":
                answers[call] = int(cu.cuPointerGetAttribute(_OWNER, answer))
                cu.cuMemFree(answer)
            elif status != "CUDA_ERROR_INVALID_CONTEXT":
                answers[call] = int(answer) if status == "CUDA_SUCCESS" else status
        return answers


@program(oracle=oracle.stacks, cases={"contexts": [1]}, needs=["libcuda"])
@program(oracle=oracle.stacks, cases={"contexts": [2]}, needs=["libcuda", "second_context"], covers=["cuCtxGetId"])
def stacks(gpu: Gpu, data: Data, contexts: int) -> Iterator[Any]:
    """Whatever one thread pushes, pops, sets, creates or destroys, and if it exits, the others keep what they had."""
    cu, threads = gpu.cu, _Threads(gpu)
    gpu.alloc(1)  # so that each small allocation finds a block to be cut from
    threads.learn(PRIMARY, gpu.context)
    if contexts > 1:
        threads.run(0, threads.learn, SECOND, threads.run(0, create_context, gpu, 4))
        threads.run(0, cu.cuMemAlloc, 4)
        yield "".join(map(threads.current, range(THREADS)))
    for thread, verb, name in oracle.moves(data, contexts):
        if verb == "exit":
            threads.replace(thread)
        elif verb == "pop":
            yield threads.name(threads.run(thread, gpu.door.attempt, "cuCtxPopCurrent")[1][0])
        else:
            threads.run(thread, cu.cuCtxPushCurrent if verb == "push" else cu.cuCtxSetCurrent, threads.contexts[name])
        yield "".join(map(threads.current, range(THREADS)))
    if contexts > 1:
        for thread, names in enumerate([(PRIMARY, SECOND), (PRIMARY,), (SECOND,)]):
            threads.replace(thread)
            for name in names:
                threads.run(thread, cu.cuCtxPushCurrent, threads.contexts[name])
        threads.run(0, cu.cuCtxDestroy, threads.contexts[SECOND])
        yield from map(threads.current, (0, 1))
        yield threads.name(threads.run(2, cu.cuCtxGetCurrent))
        yield threads.run(2, gpu.code.cuMemAlloc, 4)
