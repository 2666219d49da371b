"""Every time limit on the host, stretched by one factor."""

import math
from dataclasses import dataclass

CALL_SECONDS = 30
PROBE_SECONDS = 60


@dataclass(frozen=True)
class Deadlines:
    scale: float = 1

    @property
    def patient_scale(self) -> float:
        """The scale for gpuvet's own steps, such as starting Python. A low scale must not make them time out."""
        return max(self.scale, 0.5)

    @property
    def silence(self) -> float:
        """Seconds without a heartbeat before the target counts as dead."""
        return 10 * self.patient_scale

    @property
    def setup(self) -> float:
        """Seconds for one step of getting ready: starting Python, importing numpy, storing an upload."""
        return 120 * self.patient_scale

    @property
    def kill(self) -> float:
        """Seconds for a killed process to end before it counts as unkillable."""
        return 10 * self.patient_scale

    def overdue(self, timeout: float, elapsed: float, in_call: float, sooner: float = math.inf) -> str | None:
        """Why a case counts as hung, `elapsed` seconds in and `in_call` seconds into its current driver call.

        `sooner` is the limit for that call if its function has hung before.
        """
        call_limit = max(CALL_SECONDS, timeout / 4) * self.scale
        if in_call > sooner:
            return f"did not return in {sooner:.0f} s, and this function has hung before"
        if in_call > call_limit:
            return f"did not return in {call_limit:g} s"
        if elapsed > timeout * self.scale:
            return f"was still running when the case's {timeout * self.scale:g} s were up"
        return None
