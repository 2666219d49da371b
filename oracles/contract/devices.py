from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

NO_DEVICE, INVALID = "CUDA_ERROR_INVALID_DEVICE", "CUDA_ERROR_INVALID_VALUE"
PCI_FORMS = ("whole", "lower_case", "no_function", "no_domain")
TAKE_A_DEVICE = (
    "cuDeviceGetAttribute",
    "cuDeviceGetName",
    "cuDeviceGetPCIBusId",
    "cuDeviceGetUuid",
    "cuDeviceTotalMem",
    "cuDevicePrimaryCtxGetState",
    "cuDevicePrimaryCtxSetFlags",
)


def attributes(data: Data) -> Iterator[Expected]:
    for number in (0, 100_000):
        yield Expected("no_such_attribute", INVALID, number=number)


def ordinals(data: Data) -> Iterator[Expected]:
    yield Expected("one_past_the_last", NO_DEVICE, call="cuDeviceGet")
    for call in TAKE_A_DEVICE:
        yield Expected("one_past_the_last", NO_DEVICE, call=call)


def by_address(data: Data) -> Iterator[Expected]:
    for form in PCI_FORMS:
        yield Expected("offset_from_our_device", 0, form=form)
    yield Expected("an_empty_slot", NO_DEVICE)


def own_peer_as_on_nvidia(data: Data) -> Iterator[Expected]:
    yield Expected("no_peer_of_itself_as_on_NVIDIA", 0)
    yield Expected("peer_past_the_last", NO_DEVICE)


def host_atomics(data: Data) -> Iterator[Expected]:
    yield Expected("no_operations", INVALID)
    yield Expected("no_such_operation", INVALID)


def notifications(data: Data) -> Iterator[Expected]:
    yield Expected("different_handles", 2)


def flush(data: Data) -> Iterator[Expected]:
    for scope in ("owner", "all_devices"):
        yield Expected("cuFlushGPUDirectRDMAWrites", "CUDA_SUCCESS", scope=scope)
