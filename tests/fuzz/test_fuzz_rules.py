"""The fuzzer's sequences are correct programs, however they are generated, edited or saved."""

import random
from collections import Counter
from contextlib import closing
from itertools import takewhile

import pytest

from gpuvet import config
from gpuvet.errors import UserError
from gpuvet.fuzz import edits
from gpuvet.fuzz.loops import last_row, loops
from gpuvet.fuzz.shrink import Shrinker
from gpuvet.oracles.fuzz import fit, saved
from gpuvet.oracles.fuzz.generate import PLAN, Scale, generate
from gpuvet.oracles.fuzz.model import checksums, expectations, validate
from gpuvet.oracles.fuzz.rules import Rules
from gpuvet.oracles.fuzz.steps import CALLS, FEATURES, WORK, count_calls, grid, loop, pack, unpack, unrolled
from gpuvet.run.runner import Runner
from gpuvet.run.settings import Settings
from gpuvet.suite import sequences

SOFTWARE = [name for name in FEATURES if name != "graphs"]
EDITS = [edits.without_bystanders, edits.without_calls, edits.sooner, edits.merged, edits.simpler, edits.smaller]
START = """gpuvet-fuzz 1
cuStreamCreate stream=1 value=1; cuStreamCreate stream=2 value=1; cuStreamCreate stream=3; cuEventCreate event=1
cuMemAlloc dst=1 size=8; cuMemAllocHost dst=2 size=8; malloc dst=3 size=8
"""


def parse(steps):
    return saved.parse((START + steps).replace(";", "\n"))


def on(stream):
    return f"cuMemsetD8Async dst=1 size=8 value=7 stream={stream}"


@pytest.mark.parametrize("scale", PLAN)
def test_generated_steps_survive_packing(scale):
    steps = generate(7, FEATURES, scale)
    assert unpack(pack(steps)) == steps


RECORD, WAIT = "cuEventRecord event=1 stream=1", "cuStreamWaitEvent stream=2 event=1"
BEGIN, END = "cuStreamBeginCapture stream=1", "cuStreamEndCapture stream=1 graph=1; cuGraphInstantiate graph=1"
DOWNLOAD = "cuMemcpyDtoHAsync dst=2 src=1 size=8 stream=1"


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        (f"{on(1)}; {on(2)}", "races"),
        (f"{on(1)}; {on(0)}", "races"),
        (f"{on(3)}; {on(0)}; {on(3)}", None),
        (f"{on(1)}; {RECORD}; {WAIT}; {on(2)}", None),
        (f"{RECORD}; {on(1)}; {WAIT}; {on(2)}", "races"),
        (f"{on(1)}; {DOWNLOAD}; check src=2 size=8", "races"),
        (f"{on(1)}; {DOWNLOAD}; cuStreamQuery stream=1; check src=2 size=8", None),
        (f"{on(1)}; {DOWNLOAD}; cuStreamSynchronize stream=2; check src=2 size=8", "races"),
        (f"{DOWNLOAD}; cuCtxSynchronize; check src=2 size=8", "nothing has written"),
        ("cuMemcpyHtoD dst=1 src=3 size=8; write dst=3 size=8", None),
        (f"cuMemcpyHtoD dst=1 src=3 size=8; {on(1)}", "races"),
        ("cuMemcpyHtoDAsync dst=1 src=3 size=8; write dst=3 size=8", "races"),
        (f"{on(1)}; cuMemFree dst=1", "races"),
        ("cuMemAllocAsync dst=4 size=8 stream=1; paint dst=4 size=8 stream=2", "races"),
        ("cuMemsetD8 dst=1 dst_at=1 size=8", "past the end"),
        ("cuMemsetD32 dst=1 dst_at=2 size=4", "not aligned"),
        ("cuMemcpyDtoD dst=1 dst_at=1 src=1 size=4", "overlap"),
        ("paint dst=3 size=8", "pageable"),
        (f"{BEGIN}; {RECORD}; {WAIT}; {on(2)}; {END}", "joined"),
        (f"{BEGIN}; {RECORD}; {WAIT}; {on(1)}; {on(2)}", "races"),
        (f"{BEGIN}; {on(1)}; {END}; cuGraphLaunch graph=1 stream=2; {on(1)}", "races"),
        (f"{BEGIN}; {on(1)}; {END}; cuMemFree dst=1; cuGraphLaunch graph=1", "gone"),
        (f"{BEGIN}; {RECORD}; {END}; {WAIT}", "not been recorded"),
        (f"{BEGIN}; paint dst=1 size=8 stream=1 thread=1; {END}", "outside a capture"),
        (BEGIN, "left open"),
        (f"repeat value=2; {on(1)}; {RECORD}; {WAIT}; {on(2)}", "races"),
    ],
)
def test_the_rules_allow_only_what_cuda_promises(steps, why):
    if why:
        with pytest.raises(saved.Malformed, match=why):
            parse(steps)
    else:
        assert len(parse(steps)) == 8 + steps.count(";")


def test_the_model_gives_the_bytes_worked_out_by_hand():
    steps = parse(
        "cuMemsetD16 dst=1 size=8 value=513; cuMemsetD2D8 dst=1 dst_at=1 size=2 rows=2 dst_pitch=4 value=9;"
        "cuMemcpyDtoH dst=3 src=1 size=8; check src=3 size=8"
    )
    assert next(expectations(steps)).value.tolist() == [1, 9, 9, 2, 1, 9, 9, 2]


@pytest.mark.slow
def test_generated_sequences_are_valid_use_every_call_and_survive_saving():
    names = set()
    for seed, scale in enumerate([*dict.fromkeys(PLAN), *[(300, 500)] * 10]):
        steps = generate(seed, FEATURES, scale)
        assert saved.parse(saved.text(steps)) == steps
        rules = validate(steps)
        assert len(rules.closing()) == 1, "nothing is left to release"
        names |= {step.call for step in steps}
    assert names == CALLS.keys() - {"repeat", "end"}
    assert generate(3, FEATURES, PLAN[0]) == generate(3, FEATURES, PLAN[0]) != generate(4, FEATURES, PLAN[0])
    assert not any(CALLS[step.call].needs for scale in set(PLAN) for step in generate(1, (), scale))


def test_a_burst_shows_the_loss_of_any_one_call():
    steps = generate(1, FEATURES, Scale(1000, 600, "bursts"))
    sums = checksums(steps)
    in_rows = {}
    for index, step in enumerate(steps[1:-1], 1):
        if steps[index - 1].call == step.call == steps[index + 1].call and CALLS[step.call].kind in (*WORK, "replay"):
            in_rows[step.call] = index
    assert in_rows.keys() == {name for name, call in CALLS.items() if call.kind in (*WORK, "replay")} - {"stage"}
    for name, index in in_rows.items():
        assert checksums(steps[:index] + steps[index + 1 :]) != sums, name


def test_one_turn_of_the_plan_passes_the_limits_that_drivers_trip_on():
    steps = [
        step for seed, scale in enumerate(PLAN) if scale.style == "tour" for step in generate(seed, FEATURES, scale)
    ]
    for name in ("cuMemcpyHtoD", "cuMemcpyHtoDAsync", "cuMemcpyDtoH", "cuMemcpyDtoHAsync"):
        assert max(step.size for step in steps if step.call == name) > 8 << 20
    assert {CALLS[step.call].kind for step in steps if step.rows > 1 << 16} == {"copy", "fill"}
    assert any(grid(step)[0] > 1 << 16 for step in steps if CALLS[step.call].kind == "launch")
    crowd = generate(1, FEATURES, next(scale for scale in PLAN if scale.style == "crowd"))
    live = Counter(step.call for step in takewhile(lambda step: CALLS[step.call].kind != "free", crowd))
    assert min(live["cuMemAlloc"], live["cuMemAllocHost"]) > 256


@pytest.mark.parametrize("name", ["cuGraphLaunch", "cuMemcpyHtoDAsync"])
def test_the_first_loop_to_try_after_a_burst_repeats_its_call_as_often(name):
    steps = generate(1, FEATURES, Scale(5000, 6000, "bursts"))
    start = next(at for at in range(len(steps)) if {step.call for step in steps[at : at + 55]} == {name})
    steps = steps[: next(at for at in range(start, len(steps)) if steps[at].call == "check") + 1]
    assert last_row(steps).call == name and not last_row(steps[:20])
    first = next(loops(steps))
    validate(unrolled(first))
    start, stop, rounds = loop(first)
    assert name in [step.call for step in first[start:stop]] and count_calls(first) <= 10
    assert rounds >= sum(step.call == name for step in steps)


def edited(seed, features):
    """A walk through the shrinker's edits."""
    draw = random.Random(seed)
    steps = generate(seed, features, (300, 70))
    steps = steps[: max(index for index, step in enumerate(steps) if step.call == "check") + 1]
    yield from draw.sample(list(filter(count_calls, loops(steps))), 3)
    yield next(edits.stalled(steps))
    for _ in range(12):
        thinned = [step for step in steps if edits.makes(step) or draw.random() < 0.9]
        mended = edits.mend(draw.choice([*draw.choice(EDITS)(thinned), thinned]))
        if count_calls(mended):
            yield mended
            steps = mended if len(mended) > 20 else steps


def test_an_edited_sequence_still_passes_on_the_strict_software_device(tmp_path):
    """It finds races by its own means, and runs no work before a wait demands it."""
    checks = 0
    with closing(Runner("software", config.load(None).target("software"), Settings(), tmp_path)) as runner:
        for seed in range(20):
            for steps in edited(seed, SOFTWARE):
                case = sequences.case("fuzz/edited", steps + validate(unrolled(steps)).closing())
                result = runner.run(case, seed, following=case)
                assert result.outcome == "pass", (result.summary, result.details, saved.text(steps))
                checks += len(result.lines) - 1
    assert checks > 500


def test_an_edited_sequence_with_graphs_is_valid():
    captures = 0
    for seed in range(40):
        for steps in edited(seed, FEATURES):
            assert saved.parse(saved.text(steps)) == steps
            captures += any(step.call == "cuStreamEndCapture" for step in steps)
    assert captures


def test_shrinking_reaches_the_least_size_and_heeds_its_deadline():
    def fails(steps):
        validate(steps)
        return any(step.call == "mix" and step.size > 100 for step in steps)

    steps = next(steps for seed in range(50) if fails(steps := generate(seed, FEATURES, (5000, 200))))
    assert Shrinker(steps, fails, deadline=0).run() == steps
    shrunk = Shrinker(steps, fails, deadline=float("inf")).run()
    assert count_calls(shrunk) <= 3
    assert [step.size for step in shrunk if step.call == "mix"] == [101]


def test_a_tie_that_only_keeps_a_sequence_correct_shrinks_to_one_synchronise():
    tied = "cuEventRecord event=1 stream=1; cuStreamWaitEvent stream=2 event=1"
    steps = parse(f"paint dst=1 size=8 stream=1; {tied}; stir dst=1 size=8 stream=2")

    def fails(steps):
        launches = [step for step in steps if step.call in ("paint", "stir")]
        return len({step.stream for step in launches}) == len({step.call for step in launches}) == 2

    assert not any(step.event for step in Shrinker(steps, fails, deadline=float("inf")).run())


def test_offsets_can_go_while_sizes_stay():
    steps = parse("cuMemAlloc dst=4 size=1000; cuMemcpyDtoD dst=4 dst_at=500 src=1 src_at=1 size=7")
    assert [step._replace(dst_at=0, src_at=0) for step in steps] in edits.smaller(steps)


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "a.fuzz"
    path.write_bytes(b"\xef\xbb\xbf\r\nGPUVET-FUZZ 1\r\n\r\n  CUMEMALLOC Dst=1\tsize=8  # why\r\ncuMemFree dst=1")
    assert saved.text(sequences.read(path)) == "gpuvet-fuzz 1\ncuMemAlloc dst=1 size=8\ncuMemFree dst=1\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a saved fuzz case"),
        ("gpuvet-fuzz 2\n", "format 2"),
        ("gpuvet-fuzz 1\nmalloc dst=1 size=1", "could never fail"),
        ("gpuvet-fuzz 1\n\ncuFly", "line 3: there is no step"),
        ("gpuvet-fuzz 1\ncuMemAlloc dst=1 size=-1", "line 2: size=-1 does not fit"),
        ("gpuvet-fuzz 1\ncuMemAlloc dst=1 size=9999999999", "line 2 is not part of a correct program"),
        ("gpuvet-fuzz 1\nrepeat value=9999999999\ncuCtxSynchronize", "more steps than the limit"),
        ("gpuvet-fuzz 1\nrepeat value=9999999999\nend\ncuCtxSynchronize", "repeats nothing"),
        ("gpuvet-fuzz 1\nrepeat\ncuCtxSynchronize", "line 2 .* above 0"),
        ("gpuvet-fuzz 1\nrepeat value=2\ncuEventCreate event=1", "line 3 .* new event"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.fuzz").write_text(content)
    with pytest.raises(UserError, match=message):
        sequences.read(tmp_path / "a.fuzz")


@pytest.mark.parametrize("seed", range(12))
def test_a_sequence_fitted_to_a_driver_is_correct_and_calls_nothing_that_it_lacks(seed):
    draw = random.Random(seed)
    functions = [name for name in CALLS if name.startswith("cu")] + ["cuLaunchKernel"] * 3
    without = fit.unusable(draw.sample(functions, draw.choice([1, 5, 30])))
    steps, rules = fit.fitted(generate(seed, FEATURES, (3000, 400)), without), Rules()
    for step in steps:
        rules.apply(step)
    assert without.isdisjoint(step.call for step in steps) and not rules.buffers and not rules.capture
    assert len(checksums(steps)) > 5
