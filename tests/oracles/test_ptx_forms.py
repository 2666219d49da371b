"""The table of PTX forms, and the routines that are generated from it."""

import itertools
import re
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from cuda import pathfinder

from conftest import need
from gpuvet import Data
from gpuvet.guest_runner.faults import compiler as faults
from gpuvet.oracles.compiler import checks, kernel, saved, syntax
from gpuvet.oracles.compiler.generate import STYLES, Generator, usable
from gpuvet.oracles.compiler.inputs import LANES
from gpuvet.oracles.compiler.misreadings import MISREADINGS, places
from gpuvet.oracles.compiler.routine import ROUNDS, Block, Do, Model, Routine
from gpuvet.oracles.compiler.table import FAMILIES, FORMS
from gpuvet.oracles.compiler.values import typed
from gpuvet.oracles.defects.compiler import CHAINS
from gpuvet.oracles.fuzz.saved import Malformed


def assemble(folder, ptx, sm):
    beside_headers = Path(pathfinder.find_nvidia_header_directory("cudart")).with_name("bin") / "ptxas"
    ptxas = beside_headers if beside_headers.exists() else need("ptxas", "pip install 'cuda-toolkit[nvcc]'")
    (folder / "a.ptx").write_text(ptx)
    done = subprocess.run([ptxas, f"-arch=sm_{max(sm, 75)}", "a.ptx"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def generated(length, instructions=1500, seed=1):
    return Generator(Data(seed, length), usable(90, "8.1")).routines(length, instructions)


def test_each_form_has_one_name_and_one_case_at_the_standard_level():
    names = [form.name for group in checks.GROUPS for form in checks.chosen(**group)]
    assert len(names) == len(set(names)) == sum(map(len, FAMILIES.values())) >= 500


@pytest.mark.slow
@pytest.mark.parametrize("group", checks.GROUPS, ids=str)
def test_every_form_assembles_for_its_lowest_target_and_has_something_to_check(group, tmp_path):
    made = [checks.Check(1, form) for form in checks.chosen(**group)]
    assemble(tmp_path, kernel.source([check.routine for check in made], LANES), made[0].form.sm)
    for check in made:
        expected, unsaid = check.model
        assert len(np.unique(expected[:, ~unsaid])) > 1, check.form.name


@pytest.mark.slow
@pytest.mark.parametrize("length", STYLES)
def test_generated_routines_assemble_and_leave_little_open(length, tmp_path):
    made = kernel.build(generated(length), 64)
    assemble(tmp_path, made.ptx, 90)
    assert np.mean([output.open for output in made.outputs]) < 0.15
    assert all(re.search(part, made.ptx) for part in ("bra AGAIN", "bra ELSE", r"@!p\d+ (?!bra)"))


@pytest.mark.slow
@pytest.mark.parametrize("spelling", syntax.SPELLINGS)
def test_every_spelling_assembles(spelling, tmp_path):
    assemble(tmp_path, syntax.spelled(spelling), 75)


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_rounding_agrees_with_exact_fractions(name, mode):
    check, kind = checks.Check(2, FORMS[f"cvt.{mode}.{name}.s64"]), typed(name)
    results = check.model[0][0].astype(f"u{kind.bits // 8}").view(f"f{kind.bits // 8}")
    for exact, got in zip(typed("s64").decode(check.operands[0]), results, strict=True):
        with np.errstate(over="ignore"):
            around = [np.nextafter(got, -np.inf, dtype=got.dtype), got, np.nextafter(got, np.inf, dtype=got.dtype)]
        if np.isfinite(around).all():
            below, own, above = (Fraction(float(value)) for value in around)
            down, up = own <= exact < above, below < exact <= own
            nearest = (below + own) / 2 <= exact <= (own + above) / 2
            assert {"rn": nearest, "rm": down, "rp": up, "rz": down if exact >= 0 else up}[mode]


def test_a_nan_matches_any_nan_and_no_infinity():
    check = checks.Check(1, FORMS["add.rn.f32"])
    right = check.model[0][0]
    assert check.wrong(check.settled([np.where(right == 0x7FFFFFFF, np.uint64(0xFF800001), right)])) is None
    assert check.wrong(check.settled([np.where(right == 0x7FFFFFFF, np.uint64(0x7F800000), right)]))


def test_the_table_lets_a_known_defect_through_only_with_its_very_value():
    check = checks.Check(1, FORMS["cvt.rp.ftz.f16.f32"])
    right, unflushed = check.model[0][0], checks.Check(1, FORMS["cvt.rp.f16.f32"]).model[0][0]
    assert (right != unflushed).any() and check.wrong(check.settled([unflushed])) is None
    assert check.wrong(check.settled([np.where(right != unflushed, np.uint64(2), right)]))


def test_the_fixed_routines_take_only_their_inputs_from_the_seed_and_hold_no_known_defect():
    assert MISREADINGS.keys() == CHAINS.keys()
    for length in STYLES:
        first, second = (checks.fixed_kernel(seed, length, 1) for seed in (1, 2))
        assert first.ptx == second.ptx and not np.array_equal(first.inputs[0].bits, second.inputs[0].bits)
        assert not any(any(places(routine)) for routine in itertools.chain(*checks.fixed(1, length)))


def test_what_comes_of_an_open_result_is_open():
    values = {"r0": np.array([6, 6], np.uint64), "r1": np.array([0, 2], np.uint64)}
    body = Do(FORMS["div.u32"], ("r2",), ("r0", "r1")), Do(FORMS["add.u32"], ("r3",), ("r2", 1))
    model = Model(Routine(body, ("r3",), values), 2)
    assert model.open("r3").tolist() == [True, False] and model.bits["r3"][1] == 4 and not model.open("r0").any()


def test_a_loop_that_would_never_end_meets_its_second_bound_which_no_fault_touches():
    endless = Block("p0", (Do(FORMS["add.u32"], ("r1",), ("r1", 1)),), loops=True)
    made = kernel.build([Routine((endless,), ("r1",), {"p0": np.ones(1, np.uint64), "r1": np.zeros(1, np.uint64)})], 1)
    assert made.expected().tolist() == [[ROUNDS]]
    bounds = [line for line in made.ptx.split("\n") if "%fuel" in line or "%spent" in line]
    assert (
        len(bounds) == 2 and [line for line in faults.mistranslated(made.ptx, ".+", "").split("\n") if line] == bounds
    )


def test_a_saved_kernel_reads_back_whatever_its_comments_hold():
    made = kernel.build(generated("medium", 100), 64)
    back = saved.parse(saved.text(made, ["out r1 = 0x1", "one\n// out r1 = 0x1"]))
    assert not back.linked and saved.parse(saved.text(made._replace(linked=True))).linked
    assert back.ptx == made.ptx and np.array_equal(back.expected(), made.expected())
    assert np.array_equal([one.bits for one in back.inputs], [one.bits for one in made.inputs])


@pytest.mark.parametrize("line", ["//out r2 = 0x3", "// out r2=0x3", "//  out  r2  = 0x3", "\t//\tOUT r2 = 0x3"])
def test_a_retyped_line_of_values_is_not_taken_for_a_comment(line):
    read = saved.parse(f"// gpuvet-ptx 1\n//linked\n// out h1 = 0x2\n{line}\n.entry gpuvet_routines() {{}}")
    assert read.linked and read.expected().tolist() == [[2], [3]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ptx 1", "ptx 2", "has format 2, from another gpuvet"),
        ("// gpuvet-ptx 1\n", "", "is not a saved kernel"),
        ("= 0x2", "= ?", "expects no value"),
        ("// out h1 = 0x2\n", "", "expects no value"),
        ("= 0x2", "= 0x2 0x3", "line 3 has values for 2 threads, and others for 1"),
        ("= 0x2", "= 0x10000", "no hexadecimal value that fits h1"),
        ("= 0x1", "= ?", "line 2: . is no hexadecimal value"),
        ("= 0x1", "=", "must have 1 to 64 values"),
        ("out h1", "out x1", "a register's name is"),
        ("gpuvet_routines", "other", "has no kernel"),
        ("{}", "{\0}", "not printable"),
    ],
)
def test_a_damaged_file_is_refused(old, new, message):
    text = "// gpuvet-ptx 1\n// in r0 = 0x1\n// out h1 = 0x2\n.entry gpuvet_routines() {}"
    assert saved.parse(text).threads == 1
    with pytest.raises(Malformed, match=message):
        saved.parse(text.replace(old, new))
