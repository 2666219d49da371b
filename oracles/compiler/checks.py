"""The oracles of the compiler's programs."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuvet import Data, Expected, Within
from gpuvet.oracles.compiler import inputs, kernel, saved
from gpuvet.oracles.compiler.form import OLDEST, Form
from gpuvet.oracles.compiler.generate import Generator, usable
from gpuvet.oracles.compiler.misreadings import MISREADINGS, avoiding, places, struck
from gpuvet.oracles.compiler.routine import LETTERS, Do, Model, Routine
from gpuvet.oracles.compiler.table import FAMILIES, FORMS
from gpuvet.oracles.compiler.threads import BLOCK
from gpuvet.oracles.compiler.values import Type
from gpuvet.oracles.data import Array
from gpuvet.oracles.mismatch import compare_arrays

# What every GPU has goes by family, and the rest by what it needs: each module costs a compiler's start.
GROUPS: list[dict[str, Any]] = [{"family": name} for name, forms in FAMILIES.items() if forms[0].sm == OLDEST]
GROUPS += [{"sm": sm, "ptx": ptx} for sm, ptx in sorted({(f.sm, f.version) for f in FORMS.values() if f.sm > OLDEST})]
_KERNELS = {"short": 4, "medium": 3, "long": 2}
_EACH_KERNEL = 150  # instructions, or one routine


class Check:
    """One form on its inputs."""

    def __init__(self, seed: int, form: Form) -> None:
        names = tuple(f"{LETTERS[kind.width]}{at}" for at, kind in enumerate([*form.outs, *form.ins]))
        outs, ins = names[: len(form.outs)], names[len(form.outs) :]
        self.form, self.operands = form, list(_crossed(seed, tuple(form.ins), form.together))
        self.routine = Routine((Do(form, outs, ins),), outs, dict(zip(ins, self.operands, strict=True)))

    @functools.cached_property
    def model(self) -> tuple[Array, Array]:
        """A row for each result, of bits, or of numbers if the form is approximate. And the lanes that are open."""
        results, unsaid = self.form.evaluate(self.operands)
        unsaid = np.zeros(inputs.LANES, bool) if unsaid is None else unsaid
        return _without(unsaid, list(results if self.form.error else map(Type.encode, self.form.outs, results))), unsaid

    def settled(self, slots: list[Array]) -> Array:
        """What the device stored, made like the model's."""
        (expected, unsaid), rows = self.model, []
        for kind, name, row in zip(self.form.outs, self.routine.outputs, slots, strict=True):
            row = row & np.uint64(kernel.mask(name))
            if kind.is_float:  # encoding makes every NaN the same
                row = kind.decode(row) if self.form.error else kind.encode(kind.decode(row))
            rows.append(row)
        found = _without(unsaid, rows).astype(np.float32 if self.form.error else np.uint64)
        for place in places(self.routine):  # the defect's own case reports it, and excuses only NVIDIA
            bits = Model(struck(self.routine, [place]), inputs.LANES).bits
            found = np.where(found == [bits[name] for name in self.routine.outputs], expected, found)
        return found

    def wrong(self, found: Array) -> tuple[int, int] | None:
        """How many values, and the first thread that has one."""
        if self.form.error:
            mismatch = self.within().compare("", found.ravel())
        else:
            mismatch = compare_arrays("", self.model[0], found)
        return (mismatch.count, mismatch.damage.first % inputs.LANES) if mismatch and mismatch.damage else None

    def within(self) -> Within:
        return Within(self.model[0], **self.form.error or {})


check = functools.lru_cache(512)(Check)  # on a target the program and the oracle both ask


def _without(unsaid: Array, rows: list[Array]) -> Array:
    stacked = np.vstack(rows)
    stacked[:, unsaid] = 0
    return stacked


def chosen(family: str = "", sm: int = OLDEST, ptx: str = "8.0", form: str = "") -> list[Form]:
    among = FAMILIES[family] if family else FORMS.values()
    return [FORMS[form]] if form else [one for one in among if (one.sm, one.version) == (sm, ptx)]


@functools.lru_cache(64)
def _crossed(seed: int, kinds: tuple[Type, ...], together: bool) -> Array:
    return inputs.crossed(Data(seed, "compiler/ptx"), kinds, together)


def forms(data: Data, **which: Any) -> Iterator[Expected]:
    for form in chosen(**which):
        one = check(data.seed, form)
        yield Expected(form.name, one.within() if form.error else one.model[0])


@functools.lru_cache(1)
def fixed(seed: int, length: str) -> list[list[Routine]]:
    """For each kernel, the same routines whatever the seed, which gives only their inputs. None has a known defect."""
    kernels = []
    for number in range(_KERNELS[length]):  # the first keeps to plain forms, which every device has
        name = f"{length} {number}"
        generator = Generator(Data(0, name), usable(70, only_plain=not number), Data(seed, name))
        kernels.append([avoiding(routine, MISREADINGS) for routine in generator.routines(length, _EACH_KERNEL)])
    return kernels


@functools.lru_cache(8)
def fixed_kernel(seed: int, length: str, number: int) -> kernel.Kernel:
    return kernel.build(fixed(seed, length)[number], BLOCK)


def generated(data: Data, length: str) -> Iterator[Expected]:
    for number in range(_KERNELS[length]):
        yield Expected("outputs", fixed_kernel(data.seed, length, number).expected(), kernel=number)


def given(data: Data, text: str, optimised: bool) -> Iterator[Expected]:
    yield Expected("outputs", saved.parse(text).expected())


def hunt(data: Data, parcels: list[dict[str, Any]], jobs: int) -> Iterator[Expected]:
    yield Expected("digests", "+".join(digest for parcel in parcels for digest in parcel["digests"]))
