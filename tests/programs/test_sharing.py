"""The quota and tenants areas, on a provider that keeps its promises and on ones that break one each."""

import pytest

import provider
import software_libcuda

pytestmark = pytest.mark.slow
ROUTES = {
    "device": "cuMemAlloc",
    "pitched": "cuMemAllocPitch",
    "pool": "cuMemAllocAsync",
    "own_pool": "cuMemAllocFromPoolAsync",
    "virtual": "cuMemCreate",
    "array": "cuArray3DCreate",
    "graph": "cuGraphAddMemAllocNode",
}
STATED = 'expect = { memory = "256MiB", margin = "32MiB" }'


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return software_libcuda.build(tmp_path_factory.mktemp("libcuda"), provider.CALLS)


@pytest.fixture
def run(project, library):
    """Runs cases on a target with that flaw. Given `theirs`, it names a neighbour which has that one."""

    def run(*args, flaw="", theirs=None, extra=STATED, **env):
        (folder := project.path / "provider").mkdir()
        env |= {"SOFTWARE_PATCH": "provider", "PROVIDER": folder}
        named = "" if theirs is None else 'neighbour = "b"\n'
        software_libcuda.configure(project, library, "a", named + STATED, FLAW=flaw, **env)
        software_libcuda.configure(project, library, "b", extra, FLAW=theirs or "", **env)
        return project.run(*args, target="a")

    return run


def failure(done):
    [result] = done.results.values()
    assert done.status == 1, done.text
    return result


def test_a_quota_that_holds_passes_by_every_route(run):
    done = run("quota")
    assert done.status == 0 and list(done.outcomes.values()) == ["pass"] * (2 + 2 * len(ROUTES)), done.text
    assert not any("Managed" in name for result in done.results.values() for name in result.functions)
    assert {done.results[f"quota/memory.refused[kind={kind}]"].metrics["given"].value for kind in ROUTES} <= {254, 256}


@pytest.mark.parametrize("kind", ROUTES)
def test_a_route_that_is_not_counted_fails_and_is_asked_for_a_tenth_more_at_most(run, kind):
    result = failure(done := run(f"quota/memory.refused[kind={kind}]", flaw=f"uncounted-{kind}"))
    assert result.outcome == "wrong" and "went on to 280 MiB of a quota of 256 MiB" in result.summary
    assert f"Wrong results from {ROUTES[kind]} (1 case)" in done.text


def test_each_route_that_is_not_counted_is_a_cause_of_its_own(run):
    kinds = ["pool", "own_pool", "array", "graph"]
    done = run("quota/memory.refused", flaw=" ".join(f"uncounted-{kind}" for kind in kinds))
    assert all(f"Wrong results from {ROUTES[kind]} (1 case)" in done.text for kind in kinds), done.text


def test_a_driver_that_gives_a_graph_nothing_after_refusing_one_passes(run):
    done = run("quota", "-k", "graph", flaw="one-refusal-is-for-good")
    assert list(done.outcomes.values()) == ["pass"] * 2, done.text


@pytest.mark.parametrize(
    ("flaw", "case", "check"),
    [
        ("info-of-the-card", "reported", "misreported by=cuMemGetInfo"),
        ("free-of-the-card", "reported", "too_much_free"),
        ("stingy-device", "given", "too_little turn=first"),
        ("frees-not-credited", "given", "too_little turn=after_freeing"),
        ("unbacked", "given", "contents turn=first"),
        ("stingy-graph", "refused[kind=graph]", "too_little"),
        ("quota-for-each-process", "two_processes[kind=pool]", "too_much_between_them round=0 asking=in_turn"),
        ("counts-late", "two_processes[kind=virtual]", "too_much_between_them round=1 asking=at_once"),
        ("stingy-when-shared", "two_processes[kind=device]", "too_little_between_them"),
    ],
)
def test_each_check_of_the_quota_fails_on_its_flaw(run, flaw, case, check):
    result = failure(run(f"quota/memory.{case}", flaw=flaw))
    assert (result.outcome, result.failed_check) == ("wrong", check)


def test_the_cards_own_total_fails_the_probe_and_the_case(run):
    done = run("quota/memory.reported", flaw="total-of-the-card")
    assert done.results["quota/memory.reported"].failed_check == "misreported by=cuDeviceTotalMem"
    assert "it reports 1024 MiB of memory, which is more than the 256 MiB stated" in done.text


@pytest.mark.parametrize("theirs", [None, ""], ids=["second_process", "named"])
def test_tenants_that_are_kept_apart_pass(run, theirs):
    done = run("tenants", theirs=theirs)
    assert done.status == 0 and list(done.outcomes.values()) == ["pass"] * 8, done.text
    assert ("the other tenant was a second process" in done.text) == (theirs is None)
    assert done.results["tenants/isolation.busy"].metrics.keys() == {"share", "neighbours_share"}


@pytest.mark.parametrize(("flaw", "failing"), [("after-free", "free"), ("after-kill", "kill")])
def test_a_pattern_that_is_left_is_found_wherever_it_lands(run, flaw, failing):
    done = run(f"tenants/residue[by={failing}]", flaw=f"unscrubbed-{flaw}")
    assert failure(done).lines[-1] == "RESULT words_of_it_in_fresh_memory bad=1 value=4"


@pytest.mark.parametrize(
    ("flaw", "case", "outcome", "check"),
    [
        ("loses-memory-once-ended", "ended[by=exit]", "wrong", "kept_memory when=after_its_end"),
        ("loses-blocks-once-ended", "ended[by=kill]", "wrong", "results when=after_its_end"),
        ("loses-memory-once-faulted", "fault[kind=illegal_load]", "wrong", "kept_memory when=after_its_fault"),
        ("fails-once-faulted", "fault[kind=trap]", "error", None),
        ("loses-blocks-once-refused", "exhausted", "wrong", "results when=while_it_has_none_left"),
        ("waits-its-turn", "busy", "wrong", "target_starved"),
    ],
)
def test_harm_to_the_target_is_caught(run, flaw, case, outcome, check):
    result = failure(run(f"tenants/isolation.{case}", flaw=flaw, theirs="", IMPATIENT=1))
    assert result.outcome == outcome and check in (None, result.failed_check)


@pytest.mark.parametrize(
    ("flaw", "check"), [("waits-its-turn", "neighbour_starved"), ("drops-launches-of-a-thread", "neighbours_results")]
)
def test_harm_to_the_neighbour_is_caught(run, flaw, check):
    assert failure(run("tenants/isolation.busy", theirs=flaw, IMPATIENT=1)).failed_check == check


def test_a_neighbour_that_crashes_fails_the_case_under_its_name_and_the_next_case_gets_a_new_one(run):
    done = run("tenants/residue", theirs="crashes")
    assert list(done.outcomes.values()) == ["crash", "crash"]
    assert "the neighbour b: the process was killed by SIGSEGV in cuLaunchKernel" in done.text


def test_a_neighbour_that_is_shared_is_neither_faulted_nor_exhausted(run):
    done = run("tenants/isolation.fault", "tenants/isolation.exhausted", theirs="", extra=f"{STATED}\nshared = true")
    assert list(done.outcomes.values()) == ["skip"] * 3 and "the neighbour b: needs all_memory" in done.text


def test_a_neighbour_that_never_runs_out_is_no_pass(run):
    [result] = run("tenants/isolation.exhausted", theirs="uncounted-device").results.values()
    assert result.outcome == "skip" and "it was given 280 MiB" in result.summary


def test_a_neighbour_that_cannot_be_reached_is_no_pass(project):
    a = '[targets.a]\nkind = "local"\ndevice = "software"\nneighbour = "b"\n'
    project.write("gpuvet.toml", a + '[targets.b]\nkind = "command"\nprefix = "false"')
    done = project.run("tenants/residue", target="a")
    assert done.status and list(done.outcomes.values()) == ["broken"] * 2
    assert "the neighbour b: it cannot be used" in done.text
