"""The names of kernels' parameters, read from their source, since compiled code has none. They only label evidence."""

import functools
import re
from pathlib import Path

from gpuvet.toolchain.nvrtc import INCLUDE

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_KERNEL = re.compile(r"__global__[^;{}]*?(\w+)\s*\(([^()]*)\)\s*\{")
_INCLUDED = re.compile(r'#\s*include\s*"([^"\n]+)"')
_NAME = re.compile(r"[\s*&](\w+)\s*(?:\[[^\]]*\]\s*)*$")


@functools.cache
def names(source: Path | None) -> dict[str, list[str]]:
    """By kernel. One that a macro declares is left out."""
    found: dict[str, list[str]] = {}
    files = [INCLUDE / "gpuvet.cuh", *filter(None, [source])]
    for path in files:
        text = _COMMENT.sub(" ", path.read_text(errors="replace"))
        for kernel, parameters in _KERNEL.findall(text):
            if all(named := [_NAME.search(parameter) for parameter in parameters.split(",")]):
                found[kernel] = [name[1] for name in named if name]
        headers = [folder / name for name in _INCLUDED.findall(text) for folder in (path.parent, INCLUDE)]
        files += dict.fromkeys(header.resolve() for header in headers if header.is_file()).keys() - files
    return found
