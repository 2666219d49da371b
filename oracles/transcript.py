"""The text that a run prints and an expectation file holds: CASE, RESULT, VALUES, METRIC and END lines."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from urllib.parse import unquote

FORMAT = 2  # which added VALUES lines. A file with none is written as format 1
VALUES = "VALUES "
# How a RESULT line ends if VALUES lines follow it. Only an expected one has bounds.
ARRAY = re.compile(
    r"(?: within=(?P<bounds>\w+:\S+))? "
    r"(?P<header>values=(?P<type>float(?:16|32|64))\[(?P<shape>\d{1,12}(?:x\d{1,12})*)\])$"
)
MAX_LINES = 1_000_000
DEFECT = "defect"  # how a case ends in a log if the run excused it as a known defect

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f\ufeff]")
# What consoles and loggers put before a line. Any other prefix makes it noise, so quoted lines never count.
_STAMP = r"\[[^\]]{0,40}\]|\d[\d:.,TZ+-]{5,40}|(?:\w{3} +\d+ [\d:.]+ )?(?:[\w.-]{1,64} )?[\w.-]{1,40}\[\d+\]:"
_MARKED = re.compile(rf"\s*(?:(?:{_STAMP})\s*){{0,4}}((?:RESULT|VALUES|METRIC|CASE|END)(?:\s.*)?)")
_RESULT = re.compile(r"RESULT [^\s=]+( [^\s=]+=\S*)*")
_CASE = re.compile(r"CASE (\S+) seed=(\d{1,20})")
_END = re.compile(r"END (\S+) (\w+)")
_TOLERANCE_LABEL = re.compile(r".* (rtol|atol|ulps)=\S* (?:.* )?bad=0 (?:digest|value)=\S*")
_VERSION = re.compile(r"# gpuvet expectations, format (\d+)", re.IGNORECASE)


class Malformed(ValueError):
    pass


@dataclass
class Frame:
    """One case's lines. Those outside any CASE line have the id ''."""

    id: str
    seed: int | None = None
    lines: list[str] = field(default_factory=list)
    status: str | None = None

    def text(self) -> str:
        return "\n".join([f"CASE {self.id} seed={self.seed}", *self.lines, f"END {self.id} {self.status}", ""])


def file_text(frames: Sequence[Frame]) -> str:
    version = FORMAT if any(line.startswith(VALUES) for frame in frames for line in frame.lines) else 1
    return "\n".join([f"# gpuvet expectations, format {version}", *(frame.text() for frame in frames)])


def marked(raw: str) -> str | None:
    """The line in its plain form if it is one of ours, or None if it is other output."""
    found = _MARKED.fullmatch(_ESCAPES.sub("", raw).rstrip())
    return " ".join(found[1].split()) if found else None


def read_log(lines: Iterable[str]) -> list[Frame]:
    """The frames of a saved log, in order. Noise is dropped; a damaged RESULT line is kept, to fail."""
    loose = current = Frame("")
    frames = []
    for count, line in enumerate(filter(None, map(marked, lines))):
        if count >= MAX_LINES:
            raise Malformed(f"more than {MAX_LINES} RESULT, VALUES, METRIC, CASE and END lines")
        if start := _CASE.fullmatch(line):
            current = Frame(start[1], int(start[2]))
            frames.append(current)
        elif (end := _END.fullmatch(line)) and end[1] == current.id:
            current.status, current = end[2].lower(), loose
        elif line.startswith("RESULT") or (current.lines and _continues(current.lines[-1], line)):
            current.lines.append(line)
    return [*frames, loose] if loose.lines else frames


def _continues(before: str, line: str) -> bool:
    """Anywhere else, a line that starts with VALUES is some other program's."""
    return line.startswith(VALUES) and bool(before.startswith(VALUES) or ARRAY.search(before))


def read_expected(lines: Sequence[str]) -> list[Frame]:
    """Like read_log, but every line must be in order: a slip here could turn a fault into a pass."""
    opened, seen, before = None, set(), ""
    for number, raw in enumerate(lines, 1):
        text = raw.strip()
        if (version := _VERSION.fullmatch(text)) and int(version[1]) > FORMAT:
            raise Malformed(f"line {number}: format {version[1]} needs a newer gpuvet; this one reads {FORMAT}")
        line = marked(raw) or ""
        if not text or text.startswith("#") or line.startswith("METRIC") or _continues(before, line):
            continue
        before = line
        if (start := _CASE.fullmatch(line)) and opened is None:
            if start[1] in seen:
                raise Malformed(f"line {number}: {start[1]} is listed twice")
            opened = start[1]
            seen.add(opened)
        elif (end := _END.fullmatch(line)) and end[1] == opened and end[2].lower() == "pass":
            opened = None
        elif not _RESULT.fullmatch(line) or (seen and opened is None):
            wanted = f"'END {opened} pass'" if opened else "'CASE id seed=N'"
            if opened or not seen:
                wanted = f"'RESULT name key=value ...' or {wanted}"
            raise Malformed(f"line {number}: expected {wanted}, found {text[:80]!r}")
        elif counts_wrong_values(line):
            raise Malformed(f"line {number}: an expected line must have bad=0, found {text[:80]!r}")
    frames = read_log(lines)
    if opened:
        raise Malformed(f"{opened} has no END line: the file is cut short")
    if seen and not frames[-1].id:
        raise Malformed("RESULT lines stand before the first CASE line")
    if empty := [frame.id for frame in frames if not frame.lines]:
        raise Malformed(f"{empty[0]} has no RESULT line")
    if not frames:
        raise Malformed("it has no RESULT line")
    return frames


def check_name(line: str) -> str:
    """The name and the labels on a RESULT line."""
    return ARRAY.sub("", line).removeprefix("RESULT").partition(" bad=")[0].strip()


def counts_wrong_values(line: str) -> bool:
    """Whether the program's own count on this line is anything but zero."""
    return any(word.startswith("bad=") and word != "bad=0" for word in line.split())


def first_difference(expected: Sequence[str], received: Sequence[str]) -> tuple[str, list[str]] | None:
    """A summary of the first line that differs, and both versions of it."""
    for index, (want, got) in enumerate(zip_longest(expected, received)):
        if want == got:
            continue
        if got is None or (got in expected[index:] and want not in received):
            kind = "is missing"
        elif index and got == received[index - 1]:
            kind = "is repeated"
        elif want is None:
            kind = "is extra"
        else:
            kind = "is cut short" if want.startswith(got) else "differs"
        shown = [f"expected: {want or '(no more lines)'}", f"received: {got or '(no more lines)'}"]
        if kind == "differs" and (label := _TOLERANCE_LABEL.fullmatch(want)):
            shown.append(
                f"{label[1]}= only labels this exact check: write Expected(name, Within(value, {label[1]}=...))"
            )
        if kind == "differs" and want and got:
            return f"{_in_words(want, got)} (RESULT line {index + 1})", shown
        return f"RESULT line {index + 1} {kind}", shown
    return None


def _in_words(want: str, got: str) -> str:
    if _named(want) != _named(got):
        return f"the program reported {_named(got)} where the check {_named(want)} was due"
    wanted, given = (dict(word.partition("=")[::2] for word in line.split()[2:]) for line in (want, got))
    found = []
    for key, value in given.items():
        if key == "digest" and value != wanted.get(key):
            found.append("other data than it should")
        elif key != "bad" and key in wanted and value != wanted[key]:
            label = "" if key == "value" else f"{key}="
            found.append(f"{label}{unquote(value)}, not {unquote(wanted[key]).replace('|', ' or ')}")
    if given.get("bad", "0") != "0" and not (found and "value" in given):
        found = [f"{given['bad']} wrong value{'s' * (given['bad'] != '1')}"]
    return f"the check {_named(want)} gave {'; '.join(found) or 'other fields than it should'}"


def _named(line: str) -> str:
    """A line with no count of wrong values does not tell its labels from its results."""
    return check_name(line) if " bad=" in line else "".join(line.split()[1:2])
