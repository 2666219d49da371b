"""A saved kernel as one C file that needs only libcuda, and trying that file on the target."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2

from gpuvet import config
from gpuvet.files import write_text
from gpuvet.oracles.compiler.kernel import ENTRY, Kernel, mask
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.mismatch import DEVICE_POISON
from gpuvet.reports import text
from gpuvet.result import Result
from gpuvet.run.runner import Runner
from gpuvet.shell import run_on_host
from gpuvet.suite.cases import NativeCase, Program


def source(kernel: Kernel, comments: Sequence[str]) -> str:
    poison = [int.from_bytes(bytes([DEVICE_POISON] * 8))] * kernel.threads
    slots = [(one.name, _numbers(one.bits)) for one in kernel.inputs]
    masks = ([0 if unsaid else mask(one.name) for unsaid in one.open] for one in kernel.outputs)
    names = [one.name for one in kernel.outputs]
    template = Path(__file__).with_name("kernel.c.j2").read_text()
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        # A backslash, or ??/, would join the next line to the comment.
        comments=[re.sub(r"[^ -~]|[\\?]", " ", comment) for comment in comments],
        kernel=kernel,
        block=min(kernel.threads, BLOCK),
        entry=ENTRY,
        ptx=[re.sub(r'[\\"?]', r"\\\g<0>", line) for line in kernel.ptx.splitlines()],
        slots=slots + [(name, _numbers(poison)) for name in names],
        outputs=list(zip(names, map(_numbers, kernel.expected()), map(_numbers, masks), strict=True)),
    )


def _numbers(values: Iterable[int]) -> str:
    return ", ".join(f"{value:#x}" for value in values)


def offer(runner: Runner, kernel: Kernel, failure: Result, comments: Sequence[str], path: Path) -> str:
    """Writes the file, unless it was tried and did not fail as the kernel did. Says which."""
    code = source(kernel, comments)
    if not shutil.which("cc"):
        write_text(path, code)
        return f"as C in {path}, not tried: the host has no cc"
    with tempfile.TemporaryDirectory() as folder:
        file, built = Path(folder, "failure.c"), Path(folder, "failure")
        write_text(file, code)
        status, log = run_on_host(shlex.join(["cc", str(file), "-ldl", "-o", str(built)]), 120, {})
        if status != 0:
            return f"not written as C, which cc could not build: {log.strip()[:200]}"
        entry = config.Executable(path=built, skip_code=2)
        result = runner.run(NativeCase("fuzz/c", Program("fuzz/c", built), entry, False, ("libcuda",)), failure.seed)
    said = result.logs.get("output", "")
    signs = {"wrong": ", not ", "error": f"{failure.failed_function} returned"}
    if (failure.outcome in signs and signs[failure.outcome] in said) or result.outcome == failure.outcome != "error":
        write_text(path, code)
        return f"as C in {path}, which failed by itself on the target"
    return f"not written as C, which did not fail by itself ({text.headline(result)})"
