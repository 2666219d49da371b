"""The model of programs/tenants/work.py."""

from gpuvet.oracles.data import Array, Data
from gpuvet.oracles.step import step

N = 1 << 16


def keys(data: Data, tenant: str) -> list[int]:
    """One for each launch of a job."""
    return [int(key) for key in data.bits(f"{tenant} keys", 8)]


def job(data: Data, tenant: str) -> Array:
    return step(data.bits(tenant, N), *keys(data, tenant))
