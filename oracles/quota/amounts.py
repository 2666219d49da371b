"""What a target that states its memory must report, give and refuse."""

from typing import NamedTuple

CONTEXT = 1 << 30  # more than a context takes of any GPU's memory


def mib(nbytes: int) -> str:
    return f"{nbytes / 2**20:.2f}".rstrip("0").rstrip(".") + " MiB"


class Quota(NamedTuple):
    memory: int
    margin: int  # of that, what the device may keep back

    @property
    def floor(self) -> int:
        """The least that it must give."""
        return self.memory - self.margin

    @property
    def ceiling(self) -> int:
        """The most that is ever held, since a quota that does not hold is at someone else's cost."""
        return self.memory * 11 // 10

    def misreported(self, total: int) -> str:
        """Empty if a device may give this as its total."""
        if total > self.memory:
            return f"{mib(total)} of memory, which is more than the {mib(self.memory)} stated"
        return f"{mib(total)} of memory, which is less than {self._least()}" if total < self.floor else ""

    def short(self, call: str, given: int, slack: int = 0) -> str:
        """Gives "none", or says that this is too little."""
        words = f"{call} refused more with only {mib(given)} held, less than {self._least()}"
        return words if given < self.floor - slack else "none"

    def excess(self, call: str, given: int, refused: bool) -> str:
        """Gives "none", or says that this is too much."""
        ending = "before it refused more" if refused else "and had refused nothing when the case stopped asking"
        words = f"{call} went on to {mib(given)} of a quota of {mib(self.memory)} {ending}"
        return words if given > self.memory else "none"

    def _least(self) -> str:
        return f"the {mib(self.memory)} stated less expect.margin, {mib(self.margin)}"
