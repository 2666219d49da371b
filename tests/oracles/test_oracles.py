"""Seeded data, and how values become lines and mismatches."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuvet import Data, Expected
from gpuvet.oracles import pattern, transcript

seeded = settings(derandomize=True, deadline=None, database=None)


def test_data_depends_on_seed_case_and_label_alone():
    draws = [Data(*key).bits(label, 4).tobytes() for key in ((1, "a"), (2, "a"), (1, "b")) for label in "xy"]
    assert len(set(draws)) == 6 and Data(1, "a").bits("x", 100)[:4].tobytes() == draws[0]
    assert set(Data(1, "a").ints("x", 1000, -2, 3)) == {-2, -1, 0, 1, 2}


@seeded
@given(st.integers(1, 3000), st.sampled_from(["u1", "i2", "f4", "f8"]), st.data())
def test_any_flipped_bit_is_counted_placed_and_changes_the_digest(size, dtype, draw):
    good = Data(1, "a").bits("x", size, dtype)
    bad, byte = good.copy(), draw.draw(st.integers(0, good.nbytes - 1))
    bad.view(np.uint8)[byte] ^= 1 << draw.draw(st.integers(0, 7))
    expected = Expected("x", good)
    line, mismatch = expected.observe(bad)
    assert mismatch.count == sum(mismatch.damage.bins) == 1 and mismatch.damage.first == byte // good.itemsize
    assert line.split()[-1] != expected.line().split()[-1]
    assert expected.observe(good.copy()) == (expected.line(), None)


@pytest.mark.slow
@seeded
@given(st.text(), st.text())
def test_any_text_makes_one_well_formed_line(value, field):
    line = Expected("name", value, field=field).line()
    assert transcript.read_expected([line])[0].lines == [line]


def test_scalars_and_sets():
    assert Expected("code", {"B", "A"}).observe("B") == ("RESULT code bad=0 value=A|B", None)
    assert Expected("code", {"B", "A"}).observe("C")[1].summary == "code: expected A or B, got C"
    assert Expected("n", 3).observe(np.uint8(3))[1] is None and Expected("zero", 0.0).observe(-0.0)[1]
    assert Expected("x", np.zeros(3)).observe(np.zeros(2))[1].summary == "x: expected 3 elements, got 2"
    with pytest.raises(TypeError, match="float64 and the program's is float32"):
        Expected("x", np.zeros(3)).observe(np.zeros(3, np.float32))


def test_windows_of_a_huge_buffer_cover_its_ends_and_edges():
    size = (1 << 32) + (1 << 20)
    windows = pattern.windows(Data(1, "a"), size)
    for byte in (0, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32, size - 1):
        assert any(start <= byte < start + length <= size for start, length in windows)
    assert np.array_equal(pattern.pattern(7, 13, 50), pattern.pattern(7, 0, 100)[13:63])
