"""Ways to write one small kernel. A translator has a parser of its own, and each compiler writes PTX differently."""

from collections.abc import Iterator

from gpuvet.oracles.data import Data
from gpuvet.oracles.results import Expected

PLAIN = """\
.version 8.0
.target sm_52
.address_size 64
.visible .entry spelled(.param .u64 word)
{
.reg .b64 at;
.reg .b32 v, r;
ld.param.u64 at, [word];
ld.u32 v, [at];
add.u32 r, v, 13;
st.u32 [at], r;
ret;
}
"""
_START, _OUTSIDE, _PARAMETER, _TUNING, _SUM = ".version", ".visible", ".param .u64 word", "word)", "add.u32 r, v, 13;"
_ADDER = ".func (.reg .b32 d) plus(.reg .b32 a)"
_ADDS, _CALL = "{ add.u32 d, a, 13; ret; }", "call (r), plus, (v);"

# Each replaces parts of PLAIN, and leaves its meaning as it was.
SPELLINGS: dict[str, dict[str, str]] = {
    "plain": {},
    "block_comment_first": {_START: "/* two\n lines */ .version"},
    "blanks_first": {_START: "\n\n\t .version"},
    "crlf": {"\n": "\r\n"},
    "one_line": {"\n": " "},
    "tabs": {" ": "\t"},
    "no_blanks": {", ": ",", ";\n": ";"},
    "a_word_a_line": {", ": "\n,\n"},
    "comments_within": {_SUM: "add.u32 /* ; } */ r, // v, 1;\n v, 13;"},
    "misleading_comment": {_OUTSIDE: "// .version 99.0 .entry other(.param .u8 x) {\n.visible"},
    "old_version": {"8.0": "4.1"},
    "target_list": {"sm_52": "sm_52, texmode_independent"},
    "pointer_annotation": {_PARAMETER: ".param .u64 .ptr .global .align 4 word"},
    "generic_pointer_annotation": {_PARAMETER: ".param .u64 .ptr .align 1 word"},
    "parameter_as_bytes": {_PARAMETER: ".param .align 8 .b8 word[8]"},
    "parameter_by_address": {"ld.param.u64 at, [word];": "mov.b64 at, word; ld.param.u64 at, [at];"},
    "most_threads": {_TUNING: "word) .maxntid 32, 1, 1 .minnctapersm 2"},
    "required_threads": {_TUNING: "word) .reqntid 1"},
    "most_registers": {_TUNING: "word) .maxnreg 32"},
    "pragma": {_SUM: f'.pragma "nounroll"; {_SUM}'},
    "line_numbers": {_OUTSIDE: '.file 1 "a b//c.cu"\n.visible', _SUM: f".loc 1 7 3\n{_SUM}"},
    "debug_section": {_OUTSIDE: ".section .debug_str { $L__name: .b8 97, 0 }\n.visible"},
    "hexadecimal": {"13": "0XdU"},
    "octal": {"13": "015"},
    "binary": {"13": "0b1101"},
    "expression": {"13": "(1 << 4) - (7 % 4 > 2 ? 3 : 0)"},
    "warp_size": {_SUM: "add.u32 r, v, WARP_SZ; sub.u32 r, r, 19;"},
    "decimal_float": {_SUM: ".reg .f32 f; mov.f32 f, 1.3e1; cvt.rni.u32.f32 r, f; add.u32 r, r, v;"},
    "numbered_registers": {_SUM: ".reg .b32 %r<11>; mov.b32 %r10, v; mov.b32 %r1, 13; add.u32 r, %r10, %r1;"},
    "odd_names": {_SUM: ".reg .b32 $a_$, _1; mov.b32 $a_$, v; mov.b32 _1, 13; add.u32 r, $a_$, _1;"},
    "shadowed_register": {_SUM: f"{{ .reg .b32 v; mov.b32 v, 0; }} {_SUM}"},
    "vector_register": {_SUM: ".reg .v2 .b32 p; mov.b32 p.x, v; mov.b32 p.y, 13; add.u32 r, p.x, p.y;"},
    "sink": {_SUM: ".reg .b64 d; mov.b64 d, {r, v}; mov.b64 {_, r}, d; add.u32 r, r, 13;"},
    "two_predicates": {_SUM: ".reg .pred p, q; setp.eq.u32 p|q, v, v; selp.u32 r, 0, 13, q; add.u32 r, r, v;"},
    "negative_offset": {"ld.u32 v, [at];": ".reg .b64 past; add.u64 past, at, 8; ld.u32 v, [past+-8];"},
    "weak_function": {_OUTSIDE: f".weak {_ADDER} {_ADDS}\n.visible", _SUM: _CALL},
    "function_defined_later": {"}\n": f"}}\n{_ADDER} {_ADDS}", _OUTSIDE: f"{_ADDER};\n.visible", _SUM: _CALL},
    "unused_extern": {_OUTSIDE: ".extern .func (.param .b32 n) vprintf(.param .b64 a, .param .b64 b);\n.visible"},
    "unsized_array": {
        _OUTSIDE: ".global .u32 table[] = {1, 13};\n.visible",
        _SUM: "ld.global.u32 r, [table+4]; add.u32 r, r, v;",
    },
    "nested_initialiser": {
        _OUTSIDE: ".const .u32 table[2][2] = {{1, 2}, {13, 4}};\n.visible",
        _SUM: "ld.const.u32 r, [table+8]; add.u32 r, r, v;",
    },
    "no_return": {"ret;\n": ""},
}


def spelled(spelling: str) -> str:
    text = PLAIN
    for old, new in SPELLINGS[spelling].items():
        assert old in text
        text = text.replace(old, new)
    return text


def result(data: Data, spelling: str) -> Iterator[Expected]:
    yield Expected("sum", data.bits("v", 1) + 13)
