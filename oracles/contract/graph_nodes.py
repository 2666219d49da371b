"""Three settings of each kind of node, and what each does. An executable can go from the first to the third."""

from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.ordering.models import host_step
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

WORDS = 1024
TYPES = {"kernel": "KERNEL", "library_kernel": "KERNEL", "fill": "MEMSET", "copy": "MEMCPY", "host": "HOST"}
TYPES |= {"child": "GRAPH", "batch": "BATCH_MEM_OP", "record": "EVENT_RECORD", "wait": "WAIT_EVENT"}
KERNELS = (  # name, grid, block, shared bytes, arguments after the first
    ("survey", (3, 2, 4), (8, 2, 2), 64, (0x81, 0x1122334455667788, 0x8002, 7)),
    ("survey", (2, 5, 3), (4, 3, 2), 4096, (0x7E, 0x99AABBCCDDEEFF00, 0x4003, 0xF0000001)),
    ("slow_step", (7, 1, 1), (96, 1, 1), 0, (9, 601, 0)),
)
FILLS = ((4, 0x01020304, 33, 4, 1, 0), (258, 0xA1B2, 21, 2, 5, 128), (2048, 0xF1E2D3C4, 33, 4, 1, 0))  # see fill_node
COPIES = (  # to and from: start, pitch, rows, x, y, z. Then width, height and depth
    ((2048, 0, 0, 0, 0, 0), (0, 0, 0, 0, 0, 0), (301, 1, 1)),
    ((2048, 64, 7, 5, 2, 1), (64, 32, 9, 3, 4, 2), (19, 3, 2)),
    ((16, 0, 0, 0, 0, 0), (3001, 0, 0, 0, 0, 0), (555, 1, 1)),
)
WRITES = (((8, 4, 1), (16, 8, 2 << 40)), ((24, 8, 3 << 50), (4, 4, 4), (64, 4, 5)), ((44, 4, 6), (96, 8, 7 << 33)))
# Each is 32-bit words of a CUkernelNodeAttrValue, and the feature that it needs.
ATTRIBUTES = {
    "PRIORITY": ([-1], "stream_priorities"),
    "COOPERATIVE": ([1], "cooperative"),
    "CLUSTER_DIMENSION": ([2, 1, 3], "clusters"),
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE": ([2], "clusters"),
    "MEM_SYNC_DOMAIN": ([1], "clusters"),
    "MEM_SYNC_DOMAIN_MAP": ([0x0001], "clusters"),
}


def _effect(x: Array, kind: str, setting: int) -> Array:
    raw = x.view(np.uint8)
    if TYPES[kind] == "KERNEL":
        name, grid, block, shared, args = KERNELS[setting]
        threads, keys = args[1], [args[0]]
        if name == "survey":
            threads = int(np.prod([*grid, *block]))
            keys += [args[1] % 2**32, args[1] >> 32, *args[2:], *grid, *block, shared]
        x[:threads] = step(x[:threads], *keys)
    elif kind == "fill":
        start, value, width, element, height, pitch = FILLS[setting]
        for row in range(height):
            raw[start + row * pitch :].view(f"u{element}")[:width] = value
    elif kind == "copy":
        *sides, (width, height, depth) = COPIES[setting]
        for layer, row in np.ndindex(depth, height):
            to, source = (at + left + pitch * (y + row + rows * (z + layer)) for at, pitch, rows, left, y, z in sides)
            raw[to : to + width] = raw[source : source + width]
    elif kind == "batch":
        for start, size, value in WRITES[setting]:
            raw[start:].view(f"u{size}")[0] = value
    elif kind == "host":
        return host_step(x, 10 * setting)
    return step(x, 10 + setting, 20 + setting) if kind == "child" else x


def kinds(data: Data, kind: str, calls: str) -> Iterator[Expected]:
    def ran(name: str, setting: int) -> Expected:
        return Expected(name, step(_effect(step(data.bits("x", WORDS), 1), kind, setting), 2))

    def read(when: str, setting: int) -> Iterator[Expected]:
        yield Expected("fields_that_read_back_wrong", "none", when=when)
        yield ran(f"rebuilt_from_what_was_read_{when}", setting)

    yield Expected("cuGraphNodeGetType", f"CU_GRAPH_NODE_TYPE_{TYPES[kind]}")
    yield ran("added", 0)
    yield from read("after_adding", 0)
    yield ran("set", 1)
    yield ran("queued_before_the_executable_was_set", 0)
    yield ran("executable_set", 2)
    yield ran("other_executable", 1)
    yield from read("after_setting", 1)
    yield ran("updated_from_a_clone", 0)


def siblings(data: Data, kind: str, calls: str) -> Iterator[Expected]:
    x = data.bits("x", WORDS).copy()
    for setting in range(3):
        x = _effect(x, kind, setting)
    yield Expected("in_turn", x)


def attributes(data: Data, name: str) -> Iterator[Expected]:
    for where in ("set", "copied", "cloned"):
        yield Expected(where, np.array(ATTRIBUTES[name][0], np.int32))
    yield Expected("change_in_another_node", np.zeros(len(ATTRIBUTES[name][0]), np.int32))
    if name == "CLUSTER_DIMENSION":
        yield Expected("blocks_in_a_cluster", np.array([6, 6, 1], np.uint32))
