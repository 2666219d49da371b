"""A target's facts in words that can be compared: with another machine's, or with its own on another night."""

from collections.abc import Mapping

from gpuvet.journal import Run
from gpuvet.reports import text
from gpuvet.result import Facts

Traits = dict[str, str]
_OF_THE_DEVICE = ("gpu", "arch", "memory", "driver", "release")
# The options that change cases or timings.
_OPTIONS = ("level", "shard", "isolate", "keep_open", "canary", "trace_calls", "memory", "inject", "strict")
_SURVEYED = {"missing functions", "also served by"}
_ARCH = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR")


def limits(facts: Facts) -> dict[str, int]:
    """Where a device sits on the bus is no limit, and differs from one machine to the next."""
    return {name: value for name, value in facts.attributes.items() if not name.startswith("PCI_")}


def device(facts: Facts) -> Traits:
    """What makes a kind of machine: its GPU, its driver and what they offer."""
    known, numbers = text.properties(facts), limits(facts)
    found = {name: known[name] for name in _OF_THE_DEVICE if name in known}
    if count := numbers.pop("MULTIPROCESSOR_COUNT", None):
        found["multiprocessors"] = str(count)
    found |= {f"feature {name}": "yes" if offered else "no" for name, offered in facts.features.items()}
    return found | {name: str(value) for name, value in numbers.items() if name not in _ARCH}


def hardware(device: Traits) -> tuple[str | None, ...]:
    """Machines that agree in this should be about as fast, whatever their drivers."""
    return tuple(map(device.get, ("gpu", "memory", "multiprocessors")))


def in_brief(device: Traits) -> str:
    words = {"gpu": "{}", "arch": "{}", "memory": "{}", "multiprocessors": "{} multiprocessors", "driver": "{}"}
    words["release"] = "release {}"
    return ", ".join(form.format(device[name]) for name, form in words.items() if name in device) or "not probed"


def setup(facts: Facts) -> Traits:
    """All else: libraries and versions."""
    found = {name: value for name, value in text.properties(facts).items() if name not in _OF_THE_DEVICE}
    found |= {"cpu": facts.cpu, "devices": str(facts.devices)}
    return found | {"missing functions": text.some(sorted(facts.missing))}


def changes(before: Facts, after: Facts) -> list[tuple[str, str, str]]:
    """Of one target. A limit or a feature that only one release of gpuvet asked about is no change."""
    asked = [{*facts.attributes, *(f"feature {name}" for name in facts.features)} for facts in (before, after)]
    unasked = asked[0] ^ asked[1] | (set() if before.served and after.served else _SURVEYED)
    rows = differences(device(before) | setup(before), device(after) | setup(after))
    return [row for row in rows if row[0] not in unasked]


def of_run(run: Run) -> Traits:
    options = {"level": "standard"} | run.begin.options
    given = {f"--{name.replace('_', '-')}": str(options[name]) for name in _OPTIONS if name in options}
    return {"gpuvet": run.begin.version, **given}


def differences(one: Mapping[str, str], other: Mapping[str, str], absent: str = "none") -> list[tuple[str, str, str]]:
    """Each is a name and its two values."""
    rows = ((name, one.get(name) or absent, other.get(name) or absent) for name in {**one, **other})
    return [row for row in rows if row[1] != row[2]]
