"""Forms that reach beyond a thread's registers: other threads, memory and other code."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet.oracles.compiler.floats import finished
from gpuvet.oracles.compiler.form import Form, Open, names, rows
from gpuvet.oracles.compiler.integers import BINARY, low
from gpuvet.oracles.data import Array

BLOCK = 64  # threads
_TABLE = bytes((37 * n + 129) % 256 for n in range(64))
_BYTES = f"{{{', '.join(map(str, _TABLE))}}}"
_LOADED = "u8|s8|u16|s16|u32|s32|b64"


def _cell(space: str, declared: str, index: str) -> tuple[str, str]:
    """16 bytes of a thread's own, twice over: the compiler cannot tell that the second address is the first."""
    setup = f"""{declared} .reg .b64 %{space}, %{space}_too;
        {{ .reg .b32 n; mov.u64 %{space}, {space}_cells; mov.u32 n, {index}; mad.wide.u32 %{space}, n, 16, %{space};
        mov.u32 n, %ctaid.y; mad.wide.u32 %{space}_too, n, 16, %{space}; }}"""
    return ("", setup) if declared else (".global .align 16 .b8 global_cells[16384];", setup)


def _function(name: str, code: str) -> str:
    return f".func (.reg .b32 d) {name}(.reg .b32 a, .reg .b32 b) {{ {code} ret; }}\n"


# What a module and its kernel must begin with, if the kernel's code holds the name.
SUPPORT = {
    "%global": _cell("global", "", "%thread"),
    "%shared": _cell("shared", f".shared .align 16 .b8 shared_cells[{16 * BLOCK}];", "%tid.x"),
    "%local": _cell("local", ".local .align 16 .b8 local_cells[16];", "0"),
    "const_table": (f".const .align 8 .b8 const_table[64] = {_BYTES};", ""),
    "global_table": (f".global .align 8 .b8 global_table[64] = {_BYTES};", ""),
    "pointer": (".global .u32 pair[2] = {7, -9};\n.global .u64 pointer = generic(pair) + 4;", ""),
    "minus": (_function("minus", "sub.s32 d, a, b;") + _function("times", "mul.lo.s32 d, a, b;"), ""),
    "horner": (
        _function(
            "horner",
            """.reg .pred p; .reg .b32 n; mov.b32 d, a; setp.eq.u32 p, b, 0; @p ret;
            shr.u32 n, b, 4; call (d), horner, (a, n); mad.lo.u32 d, d, 3, b;""",
        ),
        "",
    ),
    "second_half": (
        """.func (.param .b64 d) second_half(.param .align 8 .b8 s[16]) {
        .reg .b64 x; ld.param.s16 x, [s+10]; st.param.b64 [d], x; ret; }""",
        "",
    ),
}


def _shuffle(form: Form, a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    thread, b, c = np.arange(a.size), (b & 31).astype(int), c.astype(int)
    lane, segment = thread & 31, c >> 8 & 31
    last = lane & segment | c & 31 & ~segment
    source = form.pick({"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment})
    valid = source >= last if "up" in form else source <= last
    return a[thread - lane + np.where(valid, source, lane)], valid


def _gathered(form: Form, a: Array) -> Array:
    """Every thread of a warp, of half of one or of a block gets the same from all their operands."""
    size = form.pick({"halves": 16, "bar": BLOCK}, 32)
    groups, bit = a.reshape(-1, size), (1 << np.arange(a.size) % 32).reshape(-1, size)
    if "match" in form:
        alike = ((groups[:, :, None] == groups[:, None, :]) * bit[:, None, :]).sum(axis=2).ravel()
        return alike if "any" in form else alike * (alike == 0xFFFFFFFF)
    if "ballot" in form or "popc" in form:
        return (groups * (bit if "ballot" in form else 1)).sum(axis=1).repeat(size)
    if "uni" in form:
        return (groups.all(axis=1) == groups.any(axis=1)).repeat(size)
    combine = form.pick(BINARY | {"all": BINARY["and"], "any": BINARY["or"]})
    return functools.reduce(combine, groups.T).repeat(size)


def _lane_mask(form: Form, a: Array) -> Array:
    own = 1 << np.arange(a.size) % 32
    return a ^ {"eq": own, "lt": own - 1, "le": 2 * own - 1, "gt": -2 * own, "ge": -own}[form.name[-2:]]


def _atomic(form: Form, old: Array, b: Array, c: Array | None = None) -> Any:
    kind, unsaid = form.ins[0], np.zeros(old.shape, bool)
    if kind.is_float:
        new = finished(form, old + b).result  # a sum that is rounded to a double first rounds the same
        for value in (old, b, new) if kind.bits == 32 else ():  # whether these are flushed is up to the GPU
            unsaid |= (value != 0) & (abs(value) < kind.tiny)
    elif "inc" in form or "dec" in form:
        new = np.where(old >= b, 0, old + 1) if "inc" in form else np.where((old == 0) | (old > b), b, old - 1)
    else:
        new = b if "exch" in form else np.where(old == b, c, old) if c is not None else form.pick(BINARY)(old, b)
    return Open((new, old) if "atom" in form else new, unsaid)


def _contended(form: Form, old: Array, b: Array) -> Array:
    return functools.reduce(form.pick(BINARY), b.reshape(-1, BLOCK).T, old[::BLOCK]).repeat(BLOCK)


def _accesses(pattern: str, signature: str, model: Any, code: str, sm: int = 70) -> Iterator[Form]:
    """Its instruction takes `[at]`, which is generic if the space follows a +. $in and $cell reach the same bytes."""
    for name in names(pattern):
        form = Form(name, signature, model, sm, together="bar.sync" in code)
        space, width = next(space for space in ("global", "shared", "local") if space in form), form.types[0].width
        own = code.replace("$in", space).replace("$cell", f"%{space}").replace("$bits", f"b{width}")
        address = f"cvta.{space}.u64" if f"+{space}" in name else "mov.u64"
        form.code = f"{{ .reg .b64 at; {address} at, %{space}_too; {own.replace('$after', str(width // 8 % 8))} }}"
        yield form


def _load(form: Form, a: Array) -> Array:
    return low(a >> form.types[0].bits % 64, form.types[0].bits, form.types[0].signed)


def _store(form: Form, a: Array, b: Array) -> Array:
    bits = form.types[0].bits
    return a ^ low((a >> bits % 64) ^ b, bits) << bits % 64


def _from_table(form: Form, index: Array) -> Array:
    words = np.frombuffer(_TABLE, np.uint64).astype(object)
    return low(words[index.astype(int) & 7], form.types[0].bits, form.types[0].signed)


def _horner(form: Form, a: Array, b: Array) -> Array:
    for shift in range(28, -1, -4):
        a = np.where(b >> shift != 0, 3 * a + (b >> shift), a)
    return a


_HALVES = "{ .reg .b32 m; mov.u32 m, %laneid; and.b32 m, m, 16; shl.b32 m, 0xffff, m; $op $all, m; }"
WARP = [
    *rows("shfl.sync.up|down|bfly|idx.b32", "t pred = t count t", _shuffle, code="$op $0|$1, $2, $3, $4, -1;"),
    *rows(
        "shfl.sync.up.b32+0x0|0x1800 shfl.sync.down|bfly|idx.b32+0x1f|0x181f",
        "t = t count",
        lambda form, a, b: _shuffle(form, a, b, np.array(int(form.words[-1], 16)))[0],
        code="$op $all, $last, -1;",
    ),
    *rows("vote.sync.all|any|uni.pred vote.sync.ballot.b32", "t = pred", _gathered, code="$op $all, -1;"),
    *rows("vote.sync.any.pred+halves vote.sync.ballot.b32+halves", "t = pred", _gathered, code=_HALVES),
    *rows("match.any|all.sync.b32|b64", "b32 = t", _gathered, code="$op $all, -1;"),
    *rows("redux.sync.add|min|max.u32|s32 redux.sync.and|or|xor.b32", "t = t", _gathered, 80, code="$op $all, -1;"),
    *rows("redux.sync.add|max.s32+halves", "t = t", _gathered, 80, code=_HALVES),
    *rows("bar.red.popc.u32 bar.red.and|or.pred", "t = pred", _gathered, code="$op $0, 0, $1;"),
    *rows(
        "mov.b32+lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge",
        "t = t",
        _lane_mask,
        code="{ .reg .b32 m; $op m, %$last; xor.b32 $0, $1, m; }",
    ),
]
for _form in WARP:
    _form.together = True

_UPDATES = "add.u32|s32|u64|f32|f64 min|max.u32|s32|u64|s64 and|or|xor.b32|b64 inc|dec.u32 add.noftz.f16|f16x2"
_ATOM = "st.$in.$bits [$cell], $2; $op $1, [at], $3; ld.$in.$bits $0, [$cell];"
_RED = "st.$in.$bits [$cell], $1; $op [at], $2; ld.$in.$bits $0, [$cell];"
_ALL_AT_ONCE = """.reg .b32 n; mov.u32 n, %tid.x; mad.wide.s32 at, n, -16, at; st.$in.$bits [$cell], $1; bar.sync 0;
    $op [at], $2; bar.sync 0; ld.$in.$bits $0, [at]; bar.sync 0;"""
ATOMIC = [
    *_accesses(" ".join(f"atom.global|shared.{update}" for update in _UPDATES.split()), "t t = t t", _atomic, _ATOM),
    *_accesses("atom.global|shared.exch.b32|b64 atom.add.u32|f32+global|shared", "t t = t t", _atomic, _ATOM),
    *_accesses("atom.relaxed|acquire|release|acq_rel.cta|gpu|sys.global.add.u32", "t t = t t", _atomic, _ATOM),
    *_accesses("atom.global|shared.add.noftz.bf16|bf16x2", "t t = t t", _atomic, _ATOM, 90),
    *_accesses("atom.global|shared.cas.b16|b32|b64", "t t = t t t", _atomic, _ATOM.replace("$3", "$3, $4")),
    *_accesses(" ".join(f"red.global.{update}" for update in _UPDATES.split()), "t = t t", _atomic, _RED),
    *_accesses("red.global|shared.add|max.u32|s32|u64+all", "t = t t", _contended, _ALL_AT_ONCE),
]

_LOAD = "st.$in.b64 [$cell], $1; $op $0, [at+$after];"
_STORE = "st.$in.b64 [$cell], $1; $op [at+$after], $2; ld.$in.b64 $0, [$cell];"
_INDEXED = (
    "{ .reg .b32 n; .reg .b64 at; and.b32 n, $1, 7; mov.u64 at, %s_table; mad.wide.u32 at, n, 8, at; $op $0, [at]; }"
)
MEMORY = [
    *_accesses(f"ld.global|shared|local.{_LOADED} ld.s8|u32|b64+global|shared|local", "b64 = b64", _load, _LOAD),
    *_accesses(
        "ld.global.ca|cg|cs|cv.s32 ld.volatile.global|shared.s16 ld.relaxed|acquire.gpu.global.u32",
        "b64 = b64",
        _load,
        _LOAD,
    ),
    *_accesses("st.global|shared|local.b8|b16|b32|b64 st.b8|b32+global|shared|local", "b64 = b64 b64", _store, _STORE),
    *_accesses(
        "st.global.wb|cg|cs|wt.b32 st.volatile.global|shared.b16 st.relaxed|release.sys.global.b32",
        "b64 = b64 b64",
        _store,
        _STORE,
    ),
    *_accesses(
        "ld.global|shared|local.v4.b32",
        "t t t t = b64 b64",
        lambda form, a, b: (a, a >> 32, b, b >> 32),
        "st.$in.v2.b64 [$cell], {$4, $5}; $op {$0, $1, $2, $3}, [at];",
    ),
    *_accesses(
        "st.global|shared|local.v4.b16",
        "b32 b32 = t t t t",
        lambda form, a, b, c, d: (b << 16 | a, d << 16 | c),
        "$op [at+8], {$2, $3, $4, $5}; ld.$in.v2.b32 {$0, $1}, [$cell+8];",
    ),
    *_accesses("ld.global|shared|local.f32|f64", "t = t", lambda form, a: a, "st.$in.$t [$cell], $1; $op $0, [at];"),
    *rows(f"ld.const.{_LOADED}", "b64 = count", _from_table, code=_INDEXED % "const"),
    *rows(f"ld.global.nc.{_LOADED} ld.global.u16+variable", "b64 = count", _from_table, code=_INDEXED % "global"),
    *rows(
        "ldu.global.u8",
        "b32 = b32",
        lambda form, a: a + _TABLE[5],
        code="{ .reg .b32 x; $op x, [global_table+5]; add.u32 $0, $1, x; }",
    ),
    *rows(
        "ld.s32+initialiser",
        "t = t",
        lambda form, a: a - 9,
        code="{ .reg .b64 at; .reg .b32 x; ld.global.u64 at, [pointer]; $op x, [at]; add.s32 $0, $1, x; }",
    ),
    *rows(
        "isspacep.global|shared",
        "pred = pred",
        lambda form, shared: shared == ("shared" in form),
        code="""{ .reg .b64 a, b; cvta.shared.u64 a, %shared; cvta.global.u64 b, %global; selp.b64 a, a, b, $1;
        $op $0, a; }""",
    ),
]

CONTROL = [
    *rows("call+direct call.uni", "b32 = b32 b32", lambda form, a, b: a - b, code="$op ($0), minus, ($1, $2);"),
    *rows("call+recursive", "b32 = b32 b32", _horner, code="$op ($0), horner, ($1, $2);"),
    *rows(
        "call+indirect",
        "b32 = b32 b32 pred",
        lambda form, a, b, c: np.where(c, a - b, a * b),
        code="""{ .reg .b64 f, g; mov.u64 f, minus; mov.u64 g, times; selp.b64 f, f, g, $3;
        either: .callprototype (.reg .b32 _) _ (.reg .b32 _, .reg .b32 _); $op ($0), f, ($1, $2), either; }""",
    ),
    *rows(
        "call+struct",
        "b64 = b64 b64",
        lambda form, a, b: low(b >> 16, 16, True),
        code="""{ .param .align 8 .b8 s[16]; .param .b64 d; st.param.b64 [s], $1; st.param.b64 [s+8], $2;
        $op (d), second_half, (s); ld.param.b64 $0, [d]; }""",
    ),
    *rows(
        "bra",
        "b32 = b32 b32 pred",
        lambda form, a, b, c: np.where(c, a + b, a - b),
        code="{ @!$3 $op other; add.s32 $0, $1, $2; $op done; other: sub.s32 $0, $1, $2; done: }",
    ),
    *rows(
        "brx.idx",
        "b32 = b32 count",
        lambda form, a, n: np.choose(n.astype(int) & 3, [a + 1, 3 * a, a + 1, ~a]),
        code="""{ .reg .b32 n; and.b32 n, $2, 3; ways: .branchtargets one, two, one, three; $op n, ways;
        one: add.s32 $0, $1, 1; bra done; two: mul.lo.s32 $0, $1, 3; bra done; three: not.b32 $0, $1; done: }""",
    ),
]
for _form in CONTROL:
    _form.together = "uni" in _form
