"""Numbers from the driver that know how C would get them, so that a script asks again and bakes in no wrong answer."""

import operator
from collections.abc import Callable
from typing import Any

_LONGEST = 160  # characters of a formula
_ADDRESSES = 1 << 41  # a constant this large is taken for an address, which means nothing in another process


class Answer(int):
    """Sums and comparisons of answers are answers too."""

    variable = ""  # if it came straight from a call
    formula: str
    broken: list["Answer"]  # the recorder's list of promises that did not hold

    __hash__ = int.__hash__


class Truth(Answer):
    def __repr__(self) -> str:
        return repr(bool(self))


def from_call(value: int, variable: str, broken: list[Answer]) -> Answer:
    made = _made(value, variable, broken)
    made.variable = variable
    return made


def as_int(value: Any) -> int:
    """As int(), which would forget where an answer came from."""
    return _made(int(value), value.formula, value.broken) if isinstance(value, Answer) else int(value)


def must(*promises: bool) -> bool:
    """Whether all hold, as they do on any sound driver. If the check fails, a reproducer tests one that did not."""
    for promise in promises:
        if isinstance(promise, Answer) and not promise:
            promise.broken.append(promise)
    return all(promises)


def _made(value: int, formula: str, broken: list[Answer]) -> Answer:
    made = (Truth if isinstance(value, bool) else Answer)(value)
    made.formula, made.broken = formula, broken
    return made


def _operator(work_out: Callable[[Any, Any], Any], sign: str, swapped: bool = False) -> Callable[[Answer, Any], Any]:
    def method(self: Answer, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        terms = (other, self) if swapped else (self, other)
        value, formula = work_out(*map(int, terms)), f" {sign} ".join(map(_term, terms))
        is_address = not isinstance(other, Answer) and abs(other) >= _ADDRESSES
        rounds_otherwise = sign == "/" and min(map(int, terms)) < 0
        return (
            value if is_address or rounds_otherwise or len(formula) > _LONGEST else _made(value, formula, self.broken)
        )

    return method


def _term(value: int) -> str:
    if not isinstance(value, Answer):
        return str(int(value))
    return f"(long){value.formula}" if value.formula.isidentifier() else f"({value.formula})"


for _name, _sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    setattr(Answer, f"__{_name}__", _operator(getattr(operator, _name), _sign))
for _name, _sign in {"add": "+", "sub": "-", "mul": "*", "floordiv": "/"}.items():
    setattr(Answer, f"__{_name}__", _operator(getattr(operator, _name), _sign))
    setattr(Answer, f"__r{_name}__", _operator(getattr(operator, _name), _sign, swapped=True))
