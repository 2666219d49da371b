"""Finds a RESULT line that counts wrong values, in a stream of any length, whatever comes before it on its line."""

import re

# Colours and other control sequences, titles and links, changes of character set, and stray control bytes.
_ESCAPES = re.compile(
    rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]+[0-~]|[\x00-\x08\x0e-\x1f]"
)
_CONTROLS = bytes([*range(0x09), *range(0x0E, 0x20)])  # each of those starts with one
_NOT_ZERO = re.compile(rb"(?<![\w-])bad=(?!0+(?:\.0*)?(?![\w.]))")
MAX_LINE = 1 << 16
SHOWN = 200


def plain(text: bytes) -> bytes:
    """The pattern is slow, so a flood of ordinary text is spared it."""
    return text if len(text.translate(None, _CONTROLS)) == len(text) else _ESCAPES.sub(b"", text)


class BadCounts:
    def __init__(self) -> None:
        self.found = ""  # the first such line
        self._partial = b""

    def feed(self, data: bytes) -> None:
        whole, _, self._partial = (self._partial + data).rpartition(b"\n")
        self._search(whole)
        if len(self._partial) > MAX_LINE:
            # Its end may cut a count in two, so that waits for more. The rest of a RESULT line is still one.
            line = self._partial
            self._search(line, spared=SHOWN)
            self._partial = (b"RESULT " if b"RESULT" in plain(line) else b"") + line[-MAX_LINE // 8 :]

    def _search(self, text: bytes, spared: int = 0) -> None:
        if self.found or b"bad=" not in (text := plain(text)):
            return
        for line in text.split(b"\n") if _NOT_ZERO.search(text) else ():
            _, marked, rest = line.partition(b"RESULT")
            if (count := _NOT_ZERO.search(rest)) and count.end() <= len(rest) - spared:
                shown = rest[max(0, count.start() - SHOWN) : count.end() + SHOWN]
                self.found = " ".join((marked + shown).decode(errors="replace").split())
                return
