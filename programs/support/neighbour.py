"""The other tenant of the GPU, in both processes. harness/run/neighbour.py starts it and carries its messages."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from gpuvet import CallFailed, Data, Gpu, Skip, program
from gpuvet.guest_runner import linux
from gpuvet.programs.support.peer import Script


class Neighbour:
    """Runs `script(gpu, data, **params)` as a Peer does, but on the target's `neighbour`, if it has one.

    The script gets this case's data and kernels, and its messages are JSON. If it fails or skips, so does the case.
    """

    def __init__(self, gpu: Gpu, script: Callable[..., Script], **params: Any) -> None:
        self._gpu = gpu
        self._call("start", uuid=_uuid(gpu), script=[script.__module__, script.__name__, params])

    def tell(self, message: Any = None) -> None:
        self._call("tell", message=message)

    def ready(self) -> bool:
        """Whether hear() would return at once."""
        return bool(self._call("ready"))

    def hear(self) -> Any:
        return self._call("hear")

    def ask(self, message: Any = None) -> Any:
        self.tell(message)
        return self.hear()

    def end(self, by: str) -> None:
        """Has it "exit" with nothing released, or sends it a "kill". Once it has gone, hear() says how it ended."""
        self._call("end", by=by)

    def _call(self, op: str, **details: Any) -> Any:
        answer = self._gpu._ask("neighbour", op=op, **details)
        if "value" not in answer:
            raise Skip("the neighbour cannot go on")  # the host puts the neighbour's own outcome in its place
        return answer["value"]


def serve(gpu: Gpu, data: Data, script: tuple[str, str, dict[str, Any]]) -> Iterator[Any]:
    """The neighbour's whole life, as one case of its worker."""
    module, name, params = script
    steps = getattr(import_module(module), name)(gpu, data, **params)
    order = gpu._ask("said", value=_uuid(gpu))
    while "message" in order:
        order = gpu._ask("said", value=steps.send(order["message"]))
    gpu.door.driver.ring.begin("exit(0)")
    linux.exit_like_c(0)


program(oracle=lambda data, script: ())(serve)
vars(serve)["gpuvet_specs"][0].cases.clear()  # it is no case of the suite


def _uuid(gpu: Gpu) -> str:
    """Empty if the driver gives none that could tell two GPUs apart."""
    try:
        uuid = gpu._device.uuid(gpu.device)
    except CallFailed:
        return ""
    return uuid if uuid.removeprefix("GPU-").strip("0-") else ""
