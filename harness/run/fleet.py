"""From the patterns after --target to targets, where there may be hundreds."""

from concurrent.futures import ThreadPoolExecutor

from gpuvet import config
from gpuvet.run.devices import Counts, resolve_targets
from gpuvet.run.settings import Settings


def names(file: config.Config, patterns: list[str]) -> list[str]:
    """Patterns may overlap. A plain name that is given twice stays so: it is a mistake, or two software devices."""
    found: list[str] = []
    for pattern in patterns:
        matches, taken = file.matching(pattern), {*found, *patterns}
        found += matches if matches == [pattern] else [name for name in matches if name not in taken]
    return found


def resolve(
    file: config.Config, chosen: list[str], settings: Settings, counts: Counts, at_once: int
) -> dict[str, config.Target]:
    """As resolve_targets(), but machines count their devices side by side, so that the dead ones do not add up."""
    uncounted = [name for name in dict.fromkeys(chosen) if file.target(name).device == "all" and name not in counts]
    if at_once > 1 and len(uncounted) > 1:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda name: resolve_targets(file, [name], settings, counts), uncounted))
    return resolve_targets(file, chosen, settings, counts)
