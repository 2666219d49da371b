"""From the names after --target to one target for each device."""

import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.result import Result
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings
from gpuvet.stated import Expect

# For each target with device = "all": how many it has, or the probe that failed to say.
Counts = dict[str, int | Result]


def resolve_targets(
    file: config.Config, names: list[str], settings: Settings, counts: Counts
) -> dict[str, config.Target]:
    """Adds to `counts`. A target that could not be counted keeps its name, and that failure is its probe."""
    targets: dict[str, config.Target] = {}
    for name in names:
        target, parts = file.target(name), [name]
        if target.device == "all":
            counts[name] = count = counts.get(name) or _count(name, target, settings)
            parts = [f"{name}:{index}" for index in range(count)] if isinstance(count, int) else parts
        elif target.device == "software" and names.count(name) > 1:
            parts = [f"{name}:{sum(other.startswith(f'{name}:') for other in targets)}"]  # each is a device of its own
        for part in parts:
            if part in targets:
                raise UserError(f"the target {part} is given twice")
            targets[part] = file.target(part)
    return targets


def _count(name: str, target: config.Target, settings: Settings) -> int | Result:
    first = msgspec.structs.replace(target, device=0, expect=Expect())  # each device is held to that later
    with tempfile.TemporaryDirectory() as folder, closing(Runner(name, first, settings, Path(folder))) as runner:
        probe = runner.probe()
        return probe if probe.failed else max(1, min(runner.facts.devices, 256))
