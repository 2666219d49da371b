from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

INVALID = "CUDA_ERROR_INVALID_VALUE"
COREDUMP_SIZES = {"ENABLE_ON_EXCEPTION": 1, "TRIGGER_HOST": 1, "LIGHTWEIGHT": 1, "FILE": 1024, "GENERATION_FLAGS": 4}
TRIGGER_SIZES = {"ENABLE_USER_TRIGGER": 1, "PIPE": 1024}
UNKNOWN_CODES = (99, 1000, 12345)
DESCRIPTIONS = {"CUDA_ERROR_OUT_OF_MEMORY": "out_of_memory", INVALID: "invalid_argument"}


def error_names(data: Data) -> Iterator[Expected]:
    for code in UNKNOWN_CODES:
        for call in ("cuGetErrorName", "cuGetErrorString"):
            yield Expected(call, INVALID, code=code)


def descriptions_as_on_nvidia(data: Data) -> Iterator[Expected]:
    for name, words in DESCRIPTIONS.items():
        yield Expected(name, words)


def callbacks(data: Data) -> Iterator[Expected]:
    yield Expected("callbacks_that_heard", "first+second")
    yield Expected("callbacks_that_heard", "second", unregistered="first")
    yield Expected("callbacks_that_heard", "", unregistered="both")


def dump(data: Data, to: str) -> Iterator[Expected]:
    yield Expected("bytes_dumped", 0, since="cuLogsCurrent")
    for turn in range(2):
        yield Expected("messages_missing_or_extra", 0, turn=turn)
    yield Expected("bytes_dumped", 0, since="the_last_dump")


def short_buffer(data: Data) -> Iterator[Expected]:
    yield Expected("bytes_past_the_buffer", "untouched")
    yield Expected("no_room_for_a_message", INVALID)


def coredump(data: Data, call: str, settings: str) -> Iterator[Expected]:
    for name, size in (TRIGGER_SIZES if settings == "trigger" else COREDUMP_SIZES).items():
        yield Expected("size", size, setting=name)
