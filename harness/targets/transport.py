"""What the harness needs from a way of reaching a target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Protocol


class Pipe(Protocol):
    """A running command's standard input and output."""

    reader: IO[bytes]

    def write(self, data: bytes) -> None:
        """Raises OSError once the pipe is gone."""

    def end_input(self) -> None: ...

    def close(self, patience: float = 0) -> None:
        """Gives the command `patience` seconds to end, then frees every thread that waits on the pipe."""

    def complaints(self) -> str:
        """What the command wrote to standard error."""


class Refused(Exception):
    """The machine cannot undergo a disruption, and is as it was."""


class Transport(ABC):
    logs: Sequence[Path] = ()  # files on the host, treated like the target's `follow`
    can_restart = False

    @abstractmethod
    def open(self, argv: list[str]) -> Pipe:
        """Runs a command on the target, within a deadline. Raises Broken with the cause and its remedy."""

    @abstractmethod
    def shell(self, scratch: Path) -> list[str]:
        """A command line on the host that runs one more argument in the target's shell. It may need `scratch`."""

    def disrupt(self, name: str, seconds: float) -> None:
        """One that is built in. Raises Refused, or Broken if it fails or takes longer."""
        raise NotImplementedError

    def cause_of_death(self) -> str:
        """What the transport knows about a lost link, if anything."""
        return ""

    def restart(self) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Ends all that the transport started."""
