"""Every time limit on the host, stretched by one factor."""

from dataclasses import dataclass

CALL_SECONDS = 30
PROBE_SECONDS = 60


@dataclass(frozen=True)
class Deadlines:
    scale: float = 1

    @property
    def patient_scale(self) -> float:
        """For our own machinery, which a user who wants hangs found sooner has made no faster."""
        return max(self.scale, 0.5)

    @property
    def silence(self) -> float:
        """Without a beat, before the target counts as dead."""
        return 10 * self.patient_scale

    @property
    def setup(self) -> float:
        """For one step of getting ready: starting Python, importing numpy, storing an upload."""
        return 120 * self.patient_scale

    @property
    def kill(self) -> float:
        """For a killed process to go, before it counts as unkillable."""
        return 10 * self.patient_scale

    def overdue(self, timeout: float, elapsed: float, in_call: float) -> str | None:
        """Why a case counts as hung, `elapsed` seconds in and `in_call` seconds into its current driver call."""
        call_limit = max(CALL_SECONDS, timeout / 4) * self.scale
        if in_call > call_limit:
            return f"did not return in {call_limit:g} s"
        if elapsed > timeout * self.scale:
            return f"was still running when the case's {timeout * self.scale:g} s were up"
        return None
