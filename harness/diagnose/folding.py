"""Turns statements that repeat, alike or with numbers that rise evenly, into loops."""

import re

_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*")|\b(0x[0-9a-f]+|\d+)\b(?!\.)')
_LONGEST = 200  # statements in a round
_LEAST = 4  # rounds


def folded(lines: list[str]) -> list[str]:
    known: dict[str, int] = {}
    shapes = [known.setdefault(_NUMBER.sub(lambda found: found[1] or "#", line), len(known)) for line in lines]
    numbers = [[int(number, 0) for _, number in _NUMBER.findall(line) if number] for line in lines]

    def step(at: int, period: int) -> list[int]:
        return [later - first for first, later in zip(numbers[at], numbers[at + period], strict=True)]

    def rounds(start: int, period: int) -> int:
        at = start
        while at + period < len(lines) and shapes[at] == shapes[at + period]:
            if at >= start + period and step(at, period) != step(at - period, period):
                break
            at += 1
        return 1 + (at - start) // period

    done, at = list[str](), 0
    while at < len(lines):
        best = (1, 1)
        for period in range(1, min(_LONGEST, (len(lines) - at) // _LEAST) + 1):
            if shapes[at] == shapes[at + period] and (count := rounds(at, period)) >= _LEAST:
                best = max(best, (period, count), key=lambda loop: loop[0] * (loop[1] - 1))
                if period * count > 2 * _LONGEST:
                    break
        period, count = best
        if count == 1:
            done.append(lines[at])
        else:
            body = [_rising(lines[line], step(line, period)) for line in range(at, at + period)]
            done += [f"for (uint64_t round = 0; round < {count}; round++) {{", *(f"    {line}" for line in body), "}"]
        at += period * count
    return done


def _rising(line: str, steps: list[int]) -> str:
    left = iter(steps)

    def written(found: re.Match[str]) -> str:
        if found[1] or not (step := next(left)):
            return found[0]
        return f"({found[2]} {'+' if step > 0 else '-'} {f'{abs(step)} * ' * (abs(step) > 1)}round)"

    return _NUMBER.sub(written, line)
