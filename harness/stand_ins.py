"""Red reports that stand in for those that a command failed to write, so that no earlier green one outlives it."""

import html
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpuvet.errors import UserError
from gpuvet.files import write_text
from gpuvet.result import printable

_UNFINISHED = "the command stopped before it wrote this report"
_JSON_START = b'{\n  "format"'  # a report's, and neither a journal's nor a manifest's
_TITLE = "gpuvet: FAIL, the command failed"


def _junit(why: str) -> str:
    return (
        '<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="gpuvet" tests="1" errors="1" failures="0" '
        'skipped="0" time="0"><testcase classname="gpuvet" name="the command" time="0">'
        f'<error message="{html.escape(why[:500])}">{html.escape(why)}</error></testcase></testsuite></testsuites>\n'
    )


def _page(why: str) -> str:
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{_TITLE}</title></head>\n'
        f"<body><h1>{_TITLE}</h1><pre>{html.escape(why)}</pre></body></html>\n"
    )


def _json(why: str) -> str:
    """With no `causes`, which a script would read as none found."""
    return json.dumps({"format": 1, "error": why}, indent=2) + "\n"


# Every option that names a report, in any command.
_RENDERERS = {"--junit": _junit, "--junitxml": _junit, "--junit-xml": _junit, "--html": _page, "--json": _json}
_EXPANDED_BY_PYTEST = ("--junitxml", "--junit-xml")


class StandIns:
    def __init__(self, args: Sequence[str]) -> None:
        """From the raw arguments, since the failure may be that they do not parse."""
        self._files: dict[Path, Callable[[str], str]] = {}
        for arg, following in zip(args, [*args[1:], ""], strict=False):
            flag, equals, value = arg.partition("=")
            value = value if equals or following.startswith("-") else following
            if flag in _EXPANDED_BY_PYTEST:
                value = os.path.expanduser(os.path.expandvars(value))  # noqa: PTH111
            if flag in _RENDERERS and value and not {"-h", "--help"} & set(args):
                self._files[Path(value)] = _RENDERERS[flag]

    def write(self, why: str = _UNFINISHED) -> None:
        """Tries them all before it raises."""
        errors = []
        for path, render in self._files.items():
            try:
                if _may_replace(path, render is _json):
                    write_text(path, render(printable(why[:10_000])))
            except OSError as error:
                errors.append(f"cannot write {path}: {error.strerror}")
            except UserError as error:
                errors.append(str(error))
        if errors:
            raise UserError("\n".join(errors))


def _may_replace(path: Path, as_json: bool) -> bool:
    """Not a pipe or a device, nor a program or a journal that a forgotten value put after the option."""
    if path.absolute().is_relative_to("/dev/fd") or path.absolute().parent == Path("/dev"):
        return False
    if path.is_dir() or not path.exists():
        return True  # writing says what is wrong with it
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if as_json:
            return file.read(len(_JSON_START)) in (_JSON_START, b"")
        return path.suffix.lower() in (".xml", ".html", ".htm") or file.read(100).lstrip()[:1] in (b"<", b"")
