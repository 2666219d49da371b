"""What is known of a target, and of one case on it."""

import re
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

Outcome = Literal["pass", "skip", "wrong", "error", "crash", "hang", "lost", "blocked", "broken", "unfinished"]
DRIVER_FAULTS = ("wrong", "error", "crash", "hang", "lost")
PROBE = "probe"

# How an outcome stands against the baseline. With none, every failure is "new".
Verdict = Literal["ok", "known", "flaky", "new", "changed", "fixed"]


class Key(NamedTuple):
    target: str
    case: str
    round: int = 1


class Served(Struct, omit_defaults=True):
    """Functions whose pointers, as these routes hand them out, lie in one library."""

    library: str  # empty where the routes do not find them
    routes: list[str]
    functions: list[str]
    leak: bool = False  # it is another libcuda, past the one under test


class Facts(Struct, omit_defaults=True):
    gpu: str = ""
    software: bool = False
    devices: int = 0
    memory: int = 0
    driver: int = 0
    release: str = ""  # of NVIDIA's libcuda, where the process has it loaded
    libcuda: str = ""
    preload: str = ""
    attributes: dict[str, int] = {}
    features: dict[str, bool] = {}
    nvrtc: str = ""
    code: str = ""
    python: str = ""
    numpy: str = ""
    bindings: str = ""
    kernel: str = ""
    cpu: str = ""
    kernel_log: str = ""  # "checked", or why not
    served: list[Served] = []
    export_tables: dict[str, bool] = {}  # those that the runtime asks for, and whether the driver gives each
    unsurveyed: str = ""  # what went wrong in asking for those two
    packages: list[str] = []  # of those that features name, the ones that its Python has

    @property
    def capability(self) -> int:
        return 10 * self.attributes["COMPUTE_CAPABILITY_MAJOR"] + self.attributes["COMPUTE_CAPABILITY_MINOR"]

    @property
    def missing(self) -> set[str]:
        """The functions that the bindings, which use cuGetProcAddress_v2, do not find."""
        unfound = (each for each in self.served if not each.library and "cuGetProcAddress_v2" in each.routes)
        return {name for each in unfound for name in each.functions}

    @property
    def cuda(self) -> str:
        return f"{self.driver // 1000}.{self.driver % 1000 // 10}"


class Metric(Struct):
    """A median, with the quartiles of its `n` samples."""

    value: float
    unit: str
    low: float
    high: float
    n: int


class Damage(Struct):
    """oracles.mismatch.Damage as the journal stores it, so that reading one needs no numpy."""

    elements: int
    itemsize: int
    first: int
    last: int
    bins: list[int]
    close_up: str


class KnownDefect(Struct):
    """One of NVIDIA's, whose symptom was all that was wrong with a case."""

    name: str
    about: str
    unlisted: str = ""  # the release and the GPU, if the list did not have them


class Result(Struct, omit_defaults=True):
    key: Key
    outcome: Outcome
    seed: int = 0
    summary: str = ""
    details: list[str] = []
    calls: list[str] = []  # the last few
    failed_call: str = ""  # the one that returned an error, gave the wrong status, or never returned
    failed_function: str = ""
    failed_status: str = ""  # a status's name, or "missing". Empty if the call never returned
    failed_check: str = ""  # the name and labels of the first RESULT line that was wrong, or was never reached
    failed_step: int = 0  # in a fuzz sequence
    functions: list[str] = []  # of the driver, that the case called
    covers: list[str] = []  # those that its check proves
    trace: str = ""  # with --trace-calls, a file in the run's folder
    logs: dict[str, str] = {}  # by title: output, the kernel's log, collectors, followed files
    notes: list[str] = []
    lines: list[str] = []
    metrics: dict[str, Metric] = {}
    damage: Damage | None = None
    seconds: float = 0
    time: float = 0  # at its end, in seconds since 1970. Older journals lack it
    processes: int = 0  # how many were started for it
    reproduce: str = ""
    history: int = 0  # how many earlier cases that command runs first, since it was not seen to fail without them
    fired: bool = False  # whether the injected fault took effect
    verdict: Verdict = "ok"
    baseline: str = ""  # what the baseline lists for the case
    defects: list[KnownDefect] = []
    excused: bool = False  # for those defects: the run was not strict
    toolchain: str = ""  # the host's compiler, if the failure comes and goes with its optimiser

    @property
    def failed(self) -> bool:
        return self.outcome not in ("pass", "skip")

    @property
    def red(self) -> bool:
        return self.verdict == "fixed" or (self.failed and self.verdict not in ("known", "flaky"))


_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]"
)
T = TypeVar("T")


def printable(value: T) -> T:
    """Escapes what a terminal would obey or XML would refuse, in a string or in all the strings of a record."""
    made: Any = value
    if isinstance(value, str):
        made = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], value.replace("\r\n", "\n"))
    elif type(value) is list:
        made = [printable(item) for item in made]
    elif isinstance(value, dict):
        made = {printable(key): printable(item) for key, item in value.items()}
    elif isinstance(value, Struct):
        made = type(value)(*(printable(getattr(value, name)) for name in value.__struct_fields__))
    return made
