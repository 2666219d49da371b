"""Random routines. Each keeps to a few opcodes and types, since a compiler goes wrong where it fuses its like."""

import functools
import re
from collections.abc import Sequence

from gpuvet import Data
from gpuvet.oracles.compiler import inputs
from gpuvet.oracles.compiler.form import Form
from gpuvet.oracles.compiler.routine import LETTERS, Block, Body, Do, Routine
from gpuvet.oracles.compiler.table import FAMILIES, FORMS
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.compiler.values import Type, typed
from gpuvet.oracles.data import Array
from gpuvet.oracles.fuzz.choices import Choices

STYLES = {"short": (2, 7), "medium": (8, 40), "long": (200, 400)}  # instructions in a routine
_PLAIN = re.compile(
    r"(add|sub|min|max|abs|neg|and|or|xor|not|shl|shr|selp|cvt|(mul|mad)\.\w+|setp\.(eq|ne|[lg][te]))(\.(pred|[bus]\d+))+"
)
_POOL = 4096  # values of each type, from which inputs are cut
_DOUBTS = 3  # results that may be open, at most, behind an operand. A long routine would else end with nothing to check

Opcodes = list[tuple[Form, ...]]


def plain(form: Form) -> bool:
    """Whether it is everyday integer code, of which an optimiser knows the most."""
    return bool(_PLAIN.fullmatch(form.name))


@functools.lru_cache(4)
def usable(sm: int, version: str = "8.0", only_plain: bool = False, without: str = "") -> tuple[Form, ...]:
    """The exact forms that such a target has, less those named."""
    exact = (form for form in FORMS.values() if form.sm <= sm and form.version <= version and not form.error)
    return tuple(form for form in exact if form.name not in without.split() and (plain(form) or not only_plain))


@functools.cache
def _doubtful(form: Form) -> bool:
    return any(kind.is_float for kind in form.outs) or form.words[0] in ("div", "rem", "bfe", "bfi")


class Generator:
    def __init__(self, data: Data, forms: tuple[Form, ...], values: Data | None = None) -> None:
        """The routines' inputs come from `values`, if it is given, and all else from `data`."""
        self._choose = Choices(data.key("routines"))
        self._constants = functools.cache(lambda kind: inputs.random(data, f"constant {kind.name}", kind, 256))
        self._pool = functools.cache(lambda kind: inputs.random(values or data, kind.name, kind, _POOL))
        self._families, self._plain, self._tests = _sorted(forms)

    def routines(self, style: str, instructions: int) -> list[Routine]:
        """So many that they have about that many instructions between them."""
        (least, most), made = STYLES[style], list[Routine]()
        while instructions > 0:
            made.append(self._routine(length := least + self._choose.below(most - least + 1)))
            instructions -= length
        return made

    def _routine(self, length: int) -> Routine:
        self._values: dict[str, Array] = {}
        self._live: dict[int, list[str]] = {width: [] for width in LETTERS}
        self._doubts: dict[str, int] = {}
        self._unread: dict[str, None] = {}
        self._last = ""
        self._flow = bool(self._tests) and self._choose.chance(0.25 if length < 8 else 0.7)
        self._theme()
        return Routine(self._body(length, 0), tuple(self._unread), self._values)

    def _theme(self) -> None:
        choose = self._choose
        own = choose.one([self._plain, choose.one(self._families)])
        opcodes = [choose.one(choose.one([own, own, self._plain])) for _ in range(2 + choose.below(4))]
        kinds = choose.one(choose.one(opcodes)).types[:1]
        if own is self._plain and choose.chance(0.6):
            kinds = [typed(choose.one(["s32", "s32", "u32", "s64"]))]
        self._opcodes = [(forms, _alike(forms, *kinds)) for forms in opcodes]

    def _body(self, length: int, depth: int) -> Body:
        choose, body = self._choose, list[Do | Block]()
        while length > 0:
            if len(body) % 12 == 11:
                self._theme()
            if self._flow and length > 2 and depth < 2 and choose.chance(0.15):
                inner = 1 + choose.below(min(length - 1, 8))
                body += self._block(inner, depth + 1)
                length -= inner + 1
                continue
            every, alike = choose.one(self._opcodes)
            form = choose.one(alike if choose.chance(0.85) else every)
            form = choose.one(choose.one(self._plain)) if form.together and depth else form
            single = form.single and not form.together
            guard = self._guard() if self._flow and single and choose.chance(0.15) else ""
            body += self._do(form, bool(guard or (depth and choose.chance(0.5))), guard)
            length -= 1
        return tuple(body)

    def _block(self, length: int, depth: int) -> list[Do | Block]:
        choose = self._choose
        if choose.chance(0.6):
            test, other = self._do(choose.one(self._tests)), choose.below(length)
            return [*test, Block(self._guard(), self._body(length - other, depth), self._body(other, depth))]
        if choose.chance(0.5):
            body = (*self._body(length, depth), *self._do(choose.one(self._tests)))
            return [Block(self._guard(), body, loops=True)]
        source = self._register(typed("s32"), doubts=1)
        counter, more = self._new(typed("s32")), self._new(typed("pred"))
        count = (Do(FORMS["sub.s32"], (counter,), (counter, 1)), Do(FORMS["setp.ge.s32"], (more,), (counter, 0)))
        return [
            Do(FORMS["and.b32"], (counter,), (source, 3)),
            Block(more, self._body(length, depth) + count, loops=True),
        ]

    def _guard(self) -> str:
        return "!" * self._choose.chance(0.3) + self._register(typed("pred"), doubts=1)

    def _do(self, form: Form, overwrites: bool = False, guard: str = "") -> list[Do]:
        choose, before, ins = self._choose, list[Do](), list[str | int]()
        follows = choose.below(len(form.ins))  # the operand that is likeliest to be the last result
        for at, kind in enumerate(form.ins):
            if kind.bits == 1 or not choose.chance(0.7 if kind.name == "count" else 0.03 if at == follows else 0.25):
                ins.append(self._register(kind, at == follows, 1 if form.together else _DOUBTS))
                continue
            among = inputs.edges(kind)[: choose.one([3, 99])] if choose.chance(0.6) else self._constants(kind)
            constant = int(among[choose.below(among.size)])
            if form.takes_constants(kind):  # a field's place and length must be written as bytes
                ins.append(constant & 255 if kind.name == "count" and form.words[0] in ("bfe", "bfi") else constant)
            else:
                before.append(Do(FORMS[f"mov.b{kind.width}"], (name := self._new(kind),), (constant,)))
                ins.append(name)
        outs: list[str] = []
        for kind in form.outs:
            # A form of several instructions may write a result before it has read its operands.
            taken = [*outs, *(() if form.single else ins)]
            old = [name for name in self._live[kind.width][-4:] if name not in taken] if overwrites else []
            outs.append(choose.one(old) if old else self._new(kind))
            self._doubts[outs[-1]] += _doubtful(form) + max(self._doubts.get(str(name), 0) for name in ins)
            self._unread[outs[-1]], self._last = None, outs[-1]
        return [*before, Do(form, tuple(outs), tuple(ins), guard)]

    def _register(self, kind: Type, follows: bool = True, doubts: int = _DOUBTS) -> str:
        choose = self._choose
        recent = [name for name in self._live[kind.width][-choose.one([3, 6, 6, 40]) :] if self._doubts[name] < doubts]
        if follows and self._last in recent and choose.chance(0.85):
            name = self._last
        else:
            name = choose.one(recent) if recent and choose.chance(0.65) else self._new(kind)
        if choose.chance(0.93):  # else it stays an output too
            self._unread.pop(name, None)
        return name

    def _new(self, kind: Type) -> str:
        name, start = f"{LETTERS[kind.width]}{len(self._values)}", self._choose.below(_POOL - BLOCK)
        self._values[name], self._doubts[name] = self._pool(kind)[start : start + BLOCK], 0
        self._live[kind.width].append(name)
        return name


@functools.lru_cache(4)
def _sorted(forms: tuple[Form, ...]) -> tuple[list[Opcodes], Opcodes, list[Form]]:
    """By family; the plain ones; and the plain comparisons."""
    allowed = set(forms)
    families = [_by_opcode([form for form in family if form in allowed]) for family in FAMILIES.values()]
    everyday = list(filter(plain, forms))
    return list(filter(None, families)), _by_opcode(everyday), [form for form in everyday if "setp" in form]


def _by_opcode(forms: Sequence[Form]) -> Opcodes:
    opcodes = dict.fromkeys(form.words[0] for form in forms)
    return [tuple(form for form in forms if form.words[0] == opcode) for opcode in opcodes]


@functools.lru_cache(4096)
def _alike(forms: tuple[Form, ...], kind: Type | None = None) -> Sequence[Form]:
    """Those of that type, or else of its width."""
    same = [form for form in forms if kind in form.types]
    return same or [form for form in forms if kind and any(kind.width == one.width for one in form.ins)] or forms
