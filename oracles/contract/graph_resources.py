from collections.abc import Iterator

import numpy as np

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.ordering.models import N, host_step
from gpuvet.oracles.results import Expected
from gpuvet.oracles.step import step

# Steps that leave a user object with no references at the last, and not before.
LIFETIMES = {
    "counted": "create:3 retain:2 release:4 release:1",
    "retained_by_graph": "create:1 graph_retain:3 release:1 graph_release:2 graph_release:1",
    "moved_to_graph": "create:2 move:2 destroy_graph",
    "outlives_graph": "create:1 graph_retain:1 destroy_graph release:1",
    "cloned": "create:1 move:1 clone destroy_graph destroy_graph",
    "in_child": "create:1 move:1 create_parent nest destroy_graph destroy_graph",
    "in_executable": "create:1 move:1 instantiate destroy_graph destroy_executable",
    "in_flight": "create:1 move:1 instantiate destroy_graph launch_and_destroy",
}
ALLOCATED = 5 << 20
_FORBIDDEN = ("clone", "second_executable", "destroy_node", "child", "free_twice", "free_other_address")


def destroyed(x: Array, life: str) -> Array:
    return host_step(step(x, 1) if life == "in_flight" else x)


def user_objects(data: Data, life: str) -> Iterator[Expected]:
    x = data.bits("x", N)
    for at, action in enumerate(LIFETIMES[life].split()[:-1]):
        yield Expected("not_destroyed", x, step=at, after=action)
    yield Expected("destroyed_once", destroyed(x, life))


def memory(data: Data, calls: str) -> Iterator[Expected]:
    yield Expected("bytes_type_location_device_and_address_moved_by", np.array([ALLOCATED, 1, 1, 0, 0, 0]))
    yield Expected("after_the_first_graph", step(data.bits("x", N), 1))
    yield Expected("launch_before_the_free", "CUDA_ERROR_INVALID_VALUE")
    yield Expected("counters_that_cover_it", "USED_MEM_CURRENT+USED_MEM_HIGH+RESERVED_MEM_CURRENT+RESERVED_MEM_HIGH")
    yield Expected("after_both_twice", step(data.bits("x", N), 1, 2, 1, 2))
    for when, counters in (
        ("trim", "USED_MEM_HIGH+RESERVED_MEM_HIGH"),
        ("one_reset", "RESERVED_MEM_HIGH"),
        ("both", ""),
    ):
        yield Expected("counters_that_cover_it", counters, after=when)


def memory_rules(data: Data) -> Iterator[Expected]:
    for name in _FORBIDDEN:
        status = {"CUDA_ERROR_INVALID_VALUE"}  # where cuda.h names no status, it is either
        yield Expected(name, status if name.startswith("free") else status | {"CUDA_ERROR_NOT_SUPPORTED"})


def children(data: Data, owned: str) -> Iterator[Expected]:
    yield Expected("with_a_node_added_in_place", step(data.bits("x", N), 1, 2))
