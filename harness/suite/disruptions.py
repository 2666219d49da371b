"""The area `disruption` has cases for the disruptions of every configured target, whichever targets a run uses."""

from gpuvet import config
from gpuvet.suite.cases import Case, PythonCase

AREA = "gpuvet.programs.disruption."
PARAMETER = "by"


def of_config(file: config.Config) -> list[str]:
    """With none, QEMU's, so that the area has cases to list, and to say that it proved nothing."""
    names = dict.fromkeys(name for target in file.targets.values() for name in target.disruptions)
    return list(names or config.QEMU_DISRUPTIONS)


def of_case(case: Case) -> str | None:
    """The one that a case of the area is about."""
    return case.params[PARAMETER] if isinstance(case, PythonCase) and case.program.module.startswith(AREA) else None
