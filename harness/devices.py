"""From the names after --target to one target for each device."""

import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.runner import Runner
from gpuvet.settings import Settings


def resolve_targets(file: config.Config, names: list[str], settings: Settings) -> dict[str, config.Target]:
    targets: dict[str, config.Target] = {}
    for name in names:
        target = file.target(name)
        if target.device == "all":
            parts = [f"{name}:{index}" for index in range(_count(name, target, settings))]
        elif target.device == "software" and names.count(name) > 1:
            parts = [f"{name}:{sum(other.startswith(f'{name}:') for other in targets)}"]  # each is a device of its own
        else:
            parts = [name]
        for part in parts:
            if part in targets:
                raise UserError(f"the target {part} is given twice")
            targets[part] = file.target(part)
    return targets


def _count(name: str, target: config.Target, settings: Settings) -> int:
    """At least one: if the probe fails here it fails again in the run, where it is reported."""
    first = msgspec.structs.replace(target, device=0)
    with tempfile.TemporaryDirectory() as folder, closing(Runner(name, first, settings, Path(folder))) as runner:
        runner.probe()
        return max(1, min(runner.facts.devices, 256))
