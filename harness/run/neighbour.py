"""The other tenant of a target's GPU."""

from pathlib import Path
from typing import Any

from gpuvet.result import Result
from gpuvet.run.session import Session
from gpuvet.run.settings import Settings
from gpuvet.suite.cases import PythonCase


class Neighbour:
    def __init__(self, session: Session, folder: Path) -> None:
        self._session, self._folder = session, folder

    def answer(self, case: PythonCase, seed: int, settings: Settings, **details: Any) -> object:
        """Serves a program's `gpu._ask("neighbour", ...)`."""
        raise NotImplementedError

    def settle(self, result: Result) -> None:
        """After each case."""

    def close(self) -> None:
        """After the last."""
