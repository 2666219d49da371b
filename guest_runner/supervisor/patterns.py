"""Finds the user's patterns in a stream of any length, line by line and without colours."""

import re

from .bad_counts import MAX_LINE, SHOWN, plain


class Patterns:
    def __init__(self, patterns: list[str]) -> None:
        self.found: dict[str, str] = {}  # the first line that each matched
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._partial = b""

    def feed(self, data: bytes) -> None:
        if not self._patterns:
            return
        whole, _, self._partial = (self._partial + data).rpartition(b"\n")
        if len(self._partial) > MAX_LINE:  # searched in parts that overlap
            whole, self._partial = whole + b"\n" + self._partial, self._partial[-MAX_LINE // 8 :]
        lines = plain(whole).decode(errors="replace").splitlines()
        for pattern in self._patterns:
            if pattern.pattern not in self.found and (match := next(filter(None, map(pattern.search, lines)), None)):
                self.found[pattern.pattern] = match.string[max(0, match.start() - SHOWN) :][: 2 * SHOWN].strip()
