"""What the crossings cover, by brute force, and how they report a failure."""

import functools
import inspect
import itertools

import pytest

from gpuvet import Data
from gpuvet.oracles.contract import crossing_factors as factors
from gpuvet.oracles.contract.crossing_factors import COMBINATIONS, DERIVED, FACTORS, GROUPS, NEEDS, Crossing
from gpuvet.oracles.contract.crossings import blame

PROMISED = [
    *map(" ".join, itertools.combinations(FACTORS, 2)),
    "operation source destination",
    "destination route wait",
    "stream wait direction",
]


@functools.cache
def names(function):
    return list(inspect.signature(function).parameters)


def applied(function, values):
    return function(*[values[name] for name in names(function)])


@functools.cache
def valid():
    found = [{}]
    for factor, values in FACTORS.items():
        rules = [rule for rule in factors.RULES if names(rule)[-1] == factor]
        longer = ({**row, factor: value} for row in found for value in values)
        found = [row for row in longer if all(applied(rule, row) for rule in rules)]
    return [Crossing(**row) for row in found]


def chosen(cover, seed=1, groups=GROUPS):
    return [crossing for uses in groups for crossing in factors.choose(Data(seed, uses), uses, cover)]


def combinations(crossings):
    columns = dict(zip(FACTORS, zip(*crossings, strict=True), strict=True))
    for name, function in DERIVED.items():
        columns[name] = list(map(function, *(columns[factor] for factor in names(function))))
    found = {row: set(zip(*map(columns.get, row.split()), strict=True)) for row in [*PROMISED, *COMBINATIONS]}
    return {row: {values for values in found[row] if None not in values} for row in found}


def needs(crossing):
    return set().union(*(NEEDS.get(value, ()) for value in crossing))


def test_the_full_level_has_every_valid_crossing_once_and_every_value():
    assert sorted(chosen("all")) == sorted(valid())
    assert [set(column) for column in zip(*valid(), strict=True)] == [set(values) for values in FACTORS.values()]


def test_the_standard_level_has_every_pair_and_the_triples_whatever_the_seed():
    wanted = combinations(valid())
    for seed in range(5):
        crossings = chosen("triples", seed)
        assert combinations(crossings) == wanted
        assert len(set(crossings)) == len(crossings) < 2000 and set(crossings) <= set(valid())
    assert chosen("triples", 1) == chosen("triples", 1) != chosen("triples", 2)


def test_a_device_with_few_features_still_gets_every_combination_that_it_can_run():
    possible = [crossing for crossing in valid() if not needs(crossing)]
    assert combinations(chosen("triples", groups=["plain"])) == combinations(possible)


def test_a_case_needs_the_features_of_all_its_crossings():
    for uses, features in GROUPS.items():
        assert set().union(*map(needs, chosen("triples", groups=[uses]))) == features


@pytest.mark.parametrize(
    ("fails", "shared"),
    [
        (lambda c: c.wait == "legacy_event", "with wait=legacy_event failed"),
        (lambda c: c.operation == "cuMemcpy3DAsync" and "pool" in c, "with operation=cuMemcpy3DAsync side=pool failed"),
        (lambda c: c.route in ("built", "captured"), "with route=built|captured failed"),
        (lambda c: True, " crossings failed"),
    ],
)
def test_a_failure_is_told_by_what_the_failing_crossings_share(fails, shared):
    crossings = chosen("triples")
    failures = {index: "why" for index, crossing in enumerate(crossings) if fails(crossing)}
    summary = blame(crossings, failures)
    assert summary.startswith(f"{len(failures)} of the {len(failures)} crossings") and shared in summary
    assert summary.endswith(f"{crossings[min(failures)]}: why")


def test_one_failure_blames_no_factor():
    crossings = chosen("triples")
    assert blame(crossings, {7: "why"}).startswith(f"1 of the {len(crossings)} crossings failed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "uses", "told"),
    [
        ("pooled-copy-3d-ignores-offsets", "pools", "with operation=cuMemcpy3DAsync"),
        ("managed-fill-covers-padding", "managed", "bytes around the destination changed"),
        ("event-sync-drops-other-downloads", "pools", "another stream's download in flight was lost"),
        ("context-sync-repeats-upload", "plain", "a later wait changed the destination"),
    ],
)
def test_each_rule_catches_a_fault_on_the_software_device(project, fault, uses, told):
    case = f"contract/crossings[uses={uses}-cover=triples]"
    assert project.run(case).outcomes == {case: "pass"}
    [result] = project.run(f"--inject={fault}", case).results.values()
    assert result.outcome == "wrong" and told in result.summary
