from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

N = 1024

# The calls that earn each code. Where the documentation leaves a choice, all of its codes are allowed.
_BY_CODES = {
    "INVALID_VALUE": """
        init_flags alloc_zero pitch_element managed_flags host_alloc_flags
        free_twice free_interior free_pageable free_host_twice free_host_pageable register_zero
        upload_to_null upload_past_end upload_async_past_end download_from_null
        download_past_end device_copy_past_end fill_null fill_past_end fill_16_misaligned fill_32_misaligned
        fill_2d_past_end copy_2d_past_pitch stream_flags event_flags interprocess_event_with_timing
        launch_without_parameters launch_empty_block launch_deep_block launch_block_product opt_in_past_limit""",
    "INVALID_DEVICE": "device_past_last negative_device retain_past_last",
    "OUT_OF_MEMORY": "alloc_too_much",
    "OUT_OF_MEMORY INVALID_VALUE": "alloc_wraps",
    "HOST_MEMORY_ALREADY_REGISTERED": "register_twice",
    "HOST_MEMORY_NOT_REGISTERED": "unregister_pageable",
    "INVALID_HANDLE": "time_unrecorded_event time_untimed_event",
    "INVALID_HANDLE INVALID_VALUE": "record_null_event launch_null_function",
    "INVALID_VALUE LAUNCH_OUT_OF_RESOURCES": "launch_past_bounds",
    "INVALID_IMAGE INVALID_PTX": "load_text",
    "INVALID_PTX": "load_bad_ptx",
    "UNSUPPORTED_PTX_VERSION": "load_future_ptx",
    "FILE_NOT_FOUND": "load_missing_file",
    "NOT_FOUND": "unknown_function function_by_prefix unknown_global",
}
CODES = {
    call: {f"CUDA_ERROR_{code}" for code in codes.split()}
    for codes, calls in _BY_CODES.items()
    for call in calls.split()
}
NAMED = (0, 1, 2, 3, 101, 200, 201, 400, 500, 600, 700, 710, 716, 719, 801, 999)


def refused(data: Data, call: str) -> Iterator[Expected]:
    yield Expected("refused", CODES[call])
    yield Expected("synchronise", "CUDA_SUCCESS")
    yield Expected("memory_untouched_and_context_alive", step(data.bits("x", N), 1))


def names(data: Data) -> Iterator[Expected]:
    for code in NAMED:
        yield Expected("cuGetErrorName", "right", code=code)
    yield Expected("different_descriptions", len(NAMED))
