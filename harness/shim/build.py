"""Building the two libraries, on the host."""

import shlex
import shutil
from pathlib import Path

from gpuvet.errors import Broken
from gpuvet.files import cached, fingerprint
from gpuvet.guest_runner.api import table
from gpuvet.shell import run_on_host

FIRED = "gpuvet: the injected fault fired"
_HERE = Path(__file__).parent
_SOURCES = {
    "tracer": ["tracer.c", "ring.c", "describe.c", "allocations.c", "digests.c", "downloads.c", "reach.c", "watch.c"],
    "faults": ["faults.c"],
}
_CC = ["cc", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE", f"-I{_HERE}"]


def library(name: str) -> Path:
    """The "tracer" or the "faults". It is to be preloaded, before any layer."""
    if not shutil.which("cc"):
        raise Broken("the host has no cc")
    inputs = [*sorted(_HERE.glob("*.*")), Path(table.__file__).with_name("table.json")]
    key, file = fingerprint(*(path.read_bytes() for path in inputs)), f"gpuvet-{name}.so"

    def link(folder: Path) -> None:
        shared = cached("shims", key, _compile_rows)
        sources = [_HERE / source for source in ("interpose.c", *_SOURCES[name])]
        flags = ["-shared", "-O2", "-fno-strict-aliasing", "-Wl,-Bsymbolic", f'-DFIRED="{FIRED}"', f"-I{shared}"]
        _run([*flags, *sources, shared / "rows.o", "-o", folder / file, "-ldl", "-pthread"])

    return cached("shims", f"{key}-{name}", link) / file


def _compile_rows(folder: Path) -> None:
    from gpuvet.shim import rows  # it imports the bindings, which most runs do not need on the host

    (folder / "roles.h").write_text(rows.roles_header())
    (folder / "rows.c").write_text(rows.source())
    _run(["-c", f"-I{folder}", folder / "rows.c", "-o", folder / "rows.o"])


def _run(arguments: list[object]) -> None:
    status, log = run_on_host(shlex.join(map(str, [*_CC, *arguments])), 300, {})
    if status != 0:
        raise Broken(f"cc cannot build the library that stands in front of libcuda\n{log}")
