"""What a worker is sent to run a case."""

import functools
from concurrent.futures import Future
from pathlib import Path

from gpuvet.run.session import Session
from gpuvet.run.settings import Settings
from gpuvet.suite.cases import Program, PythonCase
from gpuvet.targets.trees import Tree, cache_tree, tree, under
from gpuvet.toolchain import fit, parameters
from gpuvet.toolchain.nvrtc import nvrtc

_CANARY_NEEDS = ("cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel")  # as does any kernel that it would follow


def kernels(session: Session, settings: Settings, case: PythonCase) -> "Future[Path]":
    return nvrtc().start(case.program.kernels, fit.arch(session.facts), settings.optimised)


def for_case(
    session: Session, settings: Settings, case: PythonCase, seed: int, barred: dict[str, str]
) -> dict[str, object]:
    """Ships what the case needs. `barred` has the functions that it may not call, and why."""
    machine, program = session.connect(), case.program
    image = cache_tree(kernels(session, settings, case).result())
    if not machine.is_known_to_have(image):  # one question for all, which spares a round trip for each
        machine.look_for([image, *map(cache_tree, nvrtc().built())])
    source: tuple[str, list[str]] = program.module, []
    if not program.module:
        folder = machine.ship(_user_files(program))
        there, *roots = (f"{folder}/{name}".removesuffix("/.") for name in program.in_tree)
        source = there, roots
    return {
        "op": "case",
        "case": case.id,
        "seed": seed,
        "source": source,
        "function": case.function,
        "params": case.params,
        "image": (machine.ship(image), session.facts.code),
        "canary": settings.canary and barred.keys().isdisjoint(_CANARY_NEEDS),
        "barred": barred,
        "memory": settings.memory,
        "greedy": settings.level == "full" and not session.target.shared,
        "parameter_names": parameters.names(program.kernels),
        "fault": settings.fault,
        "record": settings.record,
    }


@functools.cache
def _user_files(program: Program) -> Tree:
    return tree(under(program.base, program.files))
