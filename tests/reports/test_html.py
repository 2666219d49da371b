"""The HTML report, in a real browser."""

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from conftest import need
from gpuvet.oracles.mismatch import compare_arrays
from gpuvet.reports import case_list, damage, html
from gpuvet.reports.compare import Comparison
from gpuvet.reports.summary import Summary
from gpuvet.result import Damage, Metric
from gpuvet.soak import FREE_MEMORY
from journals import ODD_MACHINES, facts, fleet, month, result, soaked, timed, write


@pytest.fixture(scope="module")
def browser():
    path = need("chromium", "apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which may raise no error and fetch nothing."""
    page, file, trouble = browser.new_page(offline=True), tmp_path / "shown.html", []
    page.set_default_timeout(15_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))

    def show(source):
        file.write_text(source, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert not trouble


@pytest.fixture
def report(show, tmp_path):
    return lambda *args, **options: show(html.render(Summary([write(tmp_path / "run", *args, **options)])))


def listed(page):
    return page.locator("#list .name code").all_inner_texts()


def cut_off_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 700})
    wide = "all => all.filter(each => each.getBoundingClientRect().right > 320).map(each => each.outerHTML)"
    return page.locator("body *:not(svg *)").evaluate_all(wide)


def opened(page, case):
    item = page.locator(".case", has=page.get_by_text(case, exact=True)).first
    if item.get_attribute("open") is None:
        item.locator("summary").press("Enter")
    item.locator(".evidence").wait_for()
    return item


@pytest.mark.slow
def test_a_real_run_shows_its_evidence_and_where_the_wrong_bytes_lie(project, show):
    project.program(
        "own/mine.py",
        """
        LOST = {"page": slice(4096, 5120), "tail": slice(12288, None), "stride": slice(0, None, 4), "none": slice(0)}

        def oracle(data, lost):
            yield Expected("copy", np.ones(16384, np.uint32))

        @program(oracle=oracle, cases={"lost": LOST})
        def run(gpu, data, lost):
            print("copying now")
            values = np.ones(16384, np.uint32)
            values[LOST[lost]] = 0
            yield gpu.download(gpu.upload(values))
        """,
    )
    done = project.run("own/mine.py")
    assert project.gpuvet("report", done.folder, "--html=out/page.html").status == 1
    page = show((project.path / "out/page.html").read_text(encoding="utf-8"))
    assert page.inner_text("h1").startswith("FAIL 1 pass, 3 wrong")
    assert "3 cases" in page.inner_text(".cause h3") and page.locator(".cause").count() == 1
    assert page.inner_text("header .label").startswith("SOFTWARE DEVICE")
    shapes = {  # the words, and the drawing's left edge, width and height, of 256 by 11
        "page": ("One block of 4,096 bytes, from byte 16,384", [64, 16, 11]),
        "tail": ("The tail: the last 16,384 bytes", [192, 64, 11]),
        "stride": ("a stride of 16 bytes", [0, 256, 4]),
    }
    for lost, (words, box) in shapes.items():
        item, failure = opened(page, f"own/mine[lost={lost}]"), done.results[f"own/mine[lost={lost}]"]
        for evidence in (words, failure.summary, failure.details[0], failure.calls[-1], "copying now"):
            assert evidence in item.inner_text()
        assert item.locator(".command").inner_text() == failure.reproduce
        assert item.locator(".whole path").evaluate("p => (b => [b.x, b.width, b.height])(p.getBBox())") == box


@pytest.mark.parametrize(
    ("size", "wrong", "words", "heights"),
    [
        (3, slice(None), "All 3 bytes", "999"),
        (4, slice(2), "The head: the first 2 bytes", "9900"),
        (1 << 20, slice(-1, None), "One element, at byte 1,048,575.", "0" * 255 + "1"),
        (1000, slice(1, None), "The tail", "6" + "9" * 255),
        (8, [1, 2, 7], "3 of the 7 elements from byte 1 to byte 7.", "09900009"),
    ],
)
def test_the_picture_hides_no_wrong_element_and_invents_none(size, wrong, words, heights):
    actual = np.zeros(size, np.uint8)
    actual[wrong] = 1
    picture = damage.picture(Damage(**vars(compare_arrays("x", np.zeros_like(actual), actual).damage)))
    assert picture["words"].startswith(words) and "stride" not in picture["words"]
    assert picture["heights"] == heights


MIXED = [
    result("a/good", target="one", metrics={"speed": Metric(12.5, "GB/s", 12, 13, 5)}),
    result("a/bad.first[n=1]", "wrong", "one", logs={"kernel log": "Xid 31"}),
    result("a/bad.second", "hang", "one", verdict="known", baseline="hang"),
    result("a/good", target="two", verdict="fixed", baseline="error"),
    result("a/bad.first[n=1]", "skip", "two", summary="needs pools"),
    result("a/bad.second", target="two", notes=["the target was restarted"]),
]


def test_filters(report):
    page = report(MIXED)
    assert listed(page) == ["a/bad.first[n=1]", "a/good"]
    assert "the baseline lists it as error: take it out" in page.inner_text("#list")
    page.select_option("#outcome", "known")
    assert listed(page) == ["a/bad.second"]
    page.click("#clear")
    assert len(listed(page)) == 6
    page.fill("#search", "xid ONE")
    assert listed(page) == ["a/bad.first[n=1]"]
    page.fill("#search", "")
    page.select_option("#target", label="two")
    page.select_option("#outcome", "pass")
    assert listed(page) == ["a/good", "a/bad.second"]
    assert "the target was restarted" in page.inner_text(".notes")
    assert "12.5 GB/s\n12 to 13, n=5" in page.inner_text("#metrics")
    assert "CUDA 13.0" in page.inner_text("#targets")


def free(case, outcome="error", target="gpu"):
    failed = {"failed_function": "cuMemFree", "failed_status": "CUDA_ERROR_UNKNOWN"} if outcome == "error" else {}
    return result(case, outcome, target, functions=["cuMemFree"], reproduce=f"gpuvet run '{case}'", **failed)


FREES = [free("a/free[n=9000]"), free("a/free[n=1]"), free("b/other"), free("a/free.fine", "pass")]
FREES += [result("b/slow", "hang", functions=["cuEventQuery"], failed_function="cuEventQuery", details=["it is stuck"])]


def test_it_leads_with_the_gpu_the_causes_and_has_the_support_table(report):
    page = report(FREES)
    assert "Test GPU, sm_90" in page.inner_text("header") and "CUDA 13.0" in page.inner_text("header")
    first, second = page.locator("main > :first-child .cause").all()
    assert "cuMemFree returns CUDA_ERROR_UNKNOWN 3 cases" in first.inner_text()
    assert first.locator(".simplest").inner_text() == "a/free[n=1]" and "a/free[n=9000]" not in first.inner_text()
    assert "cuEventQuery never returns" in second.inner_text()
    first.locator("summary").press("Enter")
    first.get_by_role("link", name="b/other").wait_for()
    assert page.locator(".support tr:last-child td").all_inner_texts()[:3] == ["0", "2", "0"]
    assert "cuMemFree" in page.inner_text("#support")


@pytest.mark.slow
def test_a_case_a_cause_and_a_filter_have_addresses(report):
    page = report(FREES)

    def seen():
        controls = [page.input_value(f"#{name}") for name in ("outcome", "program", "cause", "search")]
        return page.url, controls, listed(page), page.locator("#list [open] .name code").all_inner_texts()

    def settled(action):
        action()
        page.evaluate("new Promise(done => setTimeout(done, 50))")  # hashchange comes after the address changes
        return seen()

    steps = [
        lambda: page.click("#cause-1 h3 a"),
        lambda: page.select_option("#program", "a/free"),
        lambda: page.locator("#search").press_sequentially("n=9"),
        lambda: page.click("nav >> text=Support"),
        lambda: page.click("#cause-2 .simplest"),
        lambda: opened(page, "b/other"),
    ]
    views = [seen(), *map(settled, steps)]
    assert views[1][2] == ["a/free[n=9000]", "a/free[n=1]", "b/other"]
    assert views[3][1:3] == views[4][1:3] == (["red", "a/free", "1", "n=9"], ["a/free[n=9000]"])
    assert views[5][3] == ["b/slow"] and "case=b/other" in views[6][0]
    assert settled(page.reload)[3] == ["b/other"]
    assert page.evaluate("document.activeElement.innerText").count("b/other") == 1
    for view in reversed(views[:-1]):
        assert settled(page.go_back) == view
    page.goto(views[3][0])
    assert settled(page.reload) == views[3]


def test_an_address_reaches_a_case_far_down_the_list_and_a_stale_one_says_so(report):
    page = report([result(f"a/many[n={n}]") for n in range(150)])
    home = page.url
    page.goto(f"{home}#case=a/many[n=149]")
    page.locator("#list > :first-child", has_text="a/many[n=149]").wait_for()
    page.goto(f"{home}#case=a/gone&cause=7&outcome=%&at=")
    page.locator("#status", has_text="a/gone is not among them").wait_for()


@pytest.mark.parametrize("clipboard", [True, False])
def test_the_reproduce_line_is_copied_by_keyboard(report, clipboard):
    page = report(FREES)
    if clipboard:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    else:  # as on a page served without TLS
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    page.focus("#cause-1 .simplest")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Copied").wait_for()
    page.locator("#search").press("Control+V")
    assert page.input_value("#search") == "gpuvet run 'a/free[n=1]'"


def test_a_program_shows_its_description_and_combines_with_other_filters(show, tmp_path):
    run = write(tmp_path / "run", FREES)
    run.programs = {"a/free": "Frees what it took."}
    page = show(html.render(Summary([run])))
    assert "a/free\nFrees what it took." in page.inner_text("#grid")
    page.select_option("#outcome", "pass")
    page.click("[data-program='a/free'] button")
    assert listed(page) == ["a/free.fine"] and page.input_value("#program") == "a/free"
    assert page.inner_text("#about") == "Frees what it took."
    page.select_option("#outcome", "error")
    page.select_option("#program", "")
    assert len(listed(page)) == 3


def test_regressions_and_fixes_look_different_and_lead_to_their_evidence(show, tmp_path):
    a = write(tmp_path / "a", [free("gone"), free("mended"), free("broke", "pass")])
    b = write(tmp_path / "b", [free("gone", "skip"), free("mended", "pass"), free("broke")])
    page = show(html.render_comparison(Comparison(a, b)))
    marks = page.locator(".changes .mark")
    assert marks.all_inner_texts() == ["regression", "fix", "changed"]
    assert len(set(marks.evaluate_all("all => all.map(each => getComputedStyle(each).color)"))) == 3
    for case, side in (("broke", "B"), ("mended", "A")):
        page.locator(".changes tr", has_text=case).get_by_role("link", name="error").click()
        item = page.locator("#list [open]", has_text=f"gpuvet run '{case}'")
        assert f"{side}: gpu" in item.inner_text()


def test_the_grid_speaks_in_words_and_works_by_keyboard(report):
    page = report(MIXED)
    assert page.locator("#grid button").all_inner_texts() == ["1", "1 fixed", "1 wrong", "1 of 2"]
    page.locator("#grid button[tabindex='0']").focus()
    for key in ("ArrowUp", "ArrowDown", "ArrowRight", "ArrowRight", "Enter", "Tab"):
        page.keyboard.press(key)
    assert page.inner_text("#status") == "2 of 6 cases, in a/bad."
    assert page.input_value("#target") == "two"
    assert page.evaluate("document.activeElement.id") == "outcome"


def test_text_is_legible_in_light_and_dark(report):
    page, papers = report(MIXED), set()

    def luminance(name):
        code = page.evaluate(f"getComputedStyle(document.body).getPropertyValue('--{name}')")
        levels = np.frombuffer(bytes.fromhex(code[1:]), np.uint8) / 255
        return ((levels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        papers.add(luminance("paper"))
        for pair in ("ink panel", "quiet panel", "pass paper", "red red-back", "known known-back"):
            darker, lighter = sorted(map(luminance, pair.split()))
            assert lighter / darker >= 4.5, (scheme, pair)
    assert len(papers) == 2


def test_nothing_is_cut_off_on_a_phone(show, tmp_path):
    long = "copies/huge.device_bandwidth[call=cuMemcpyDtoDAsync-mib=1024]"
    failure = result("a/bad", "wrong", damage=Damage(1 << 30, 4, 0, 5, [6], "xxxxxx"), reproduce="gpuvet run " * 9)
    a = write(tmp_path / "a", [timed(4235.5, "GB/s", long), result("a/bad")])
    b = write(tmp_path / "b", [timed(12.25, "GB/s", long), failure], facts(gpu="Another GPU with a long name"))
    for source in (html.render(Summary([b])), html.render_comparison(Comparison(a, b))):
        page = show(source)
        page.locator(".strip.whole").wait_for()
        assert cut_off_on_a_phone(page) == []


def test_a_fleet_leads_with_its_outliers_and_has_a_column_for_each_group(show, tmp_path):
    page = show(html.render(Summary([fleet(tmp_path / "run", 200, ODD_MACHINES)])))
    odd = [f"vm{number:03}" for number in ODD_MACHINES]
    assert page.locator("main > :first-child .outlier a").all_inner_texts() == odd
    assert "Group 1, of 194: Test GPU" in page.inner_text(".group") and page.locator("#targets h3").count() == 5
    assert page.locator("#grid thead th").all_inner_texts() == ["program", "group 1", *odd]
    page.click("#fleet >> text=vm007")
    page.locator("#status", has_text="4 of 798 cases").wait_for()
    page.click("#clear")
    page.click("#grid >> text=1 wrong")
    assert page.input_value("#target") == "vm008" and listed(page) == ["a/sum"]
    assert cut_off_on_a_phone(page) == []


def test_a_history_plots_its_metrics_and_leads_to_the_last_failure(show, tmp_path):
    page = show(html.render(Summary(month(tmp_path))))
    broke = page.locator(".story", has_text="a/broke")
    assert "failing since" in broke.inner_text() and "release from 580.1 to 590.2" in broke.inner_text()
    assert broke.locator(".F").evaluate("bar => [bar.getBBox().x, bar.getBBox().width]") == [24, 6]
    step, slide, _ = page.locator(".plot").all()
    heights = "points => points.map(point => point.getPointAtLength(0).y)"
    assert step.locator(".point").evaluate_all(heights) == [100] * 9 + [0] * 21
    assert step.locator(".scale span").all_inner_texts() == ["15 us", "10 us"] and step.locator(".step").count() == 1
    sinking = slide.locator(".point").evaluate_all(heights)
    assert sinking == sorted(set(sinking)) and "slid down 30%" in slide.inner_text()
    broke.get_by_role("link").click()
    page.wait_for_url("**#case=a/broke&on=gpu&round=30")
    assert "not among" not in page.inner_text("#status")
    assert cut_off_on_a_phone(page) == []


def test_without_scripts_the_verdict_and_the_failures_show(browser, tmp_path):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(html.render(Summary([write(tmp_path / "run", MIXED)])))
    assert page.inner_text(".word") == "FAIL"
    assert "a/bad.first[n=1]@one wrong" in page.inner_text("#cases")
    page.close()


def test_text_from_targets_stays_text(show, tmp_path):
    words = "</script><!--<b id=made>\"'&amp; {{ 7 * 7 }} $&"
    failure = result(words, "wrong", words, summary=words, details=[words], calls=[words], notes=[words])
    failure.logs, failure.reproduce = {words: words + "\x1b[2J\u202e"}, f"run {words}"
    failure.damage = Damage(0, 0, 0, 0, [], words)
    results = [failure, timed(1, words, target=words)]
    runs = [write(tmp_path / name, results, facts(gpu=words + name), inject=words) for name in "ab"]
    many = [*results, *(result(words, target=f"t{number}") for number in range(5))]
    nights = [write(tmp_path / f"<b id=made>{day}", many, facts(gpu=words), day=day) for day in (1, 2, 3)]
    for source in (
        html.render(Summary(runs[:1])),
        html.render_comparison(Comparison(*runs)),
        html.render(Summary(nights)),
    ):
        page = show(source)
        item = opened(page, words)
        assert item.locator("pre").all_inner_texts() == [words] * 3 + [words + r"\x1b[2J\u202e", f"run {words}"]
        assert all(words in page.inner_text(part) for part in ("header", "#grid", "#targets"))
        assert page.locator("#made").count() == 0


def test_ratios_are_bars(show, tmp_path):
    a = write(tmp_path / "a", [timed(10, case="time"), timed(10, "GB/s", "rate"), timed(10, case="gone")])
    b = [timed(20, case="time", target="guest"), timed(40, "GB/s", "rate", target="guest")]
    b = write(tmp_path / "b", b, facts(software=True), unfinished=["gone"])
    for source, word in (
        (html.render(Summary([a, b])), "FAIL"),
        (html.render_comparison(Comparison(a, b)), "COMPARED"),
    ):
        page = show(source)
        assert page.inner_text(".word") == word
        assert "B: SOFTWARE DEVICE" in page.inner_text("header") and "B: UNFINISHED" in page.inner_text("header")
        bars = page.locator(".ratios rect").evaluate_all("bars => bars.map(b => [b.getBBox().x, b.getBBox().width])")
        assert bars == [[0, 50], [-100, 100]]
        assert page.locator(".ratios td:last-child").all_inner_texts() == ["2 times slower", "4 times faster"]
        assert "the case ended as unfinished" in page.inner_text(".pair")


def test_a_missing_shard_and_an_idle_target_show(report):
    page = report([result("one"), result("one", "skip", "idle")], shard="1/2")
    assert "shard 2/2 is missing" in page.inner_text("#list")
    assert "every case skipped on idle" in page.inner_text("header")


@pytest.mark.slow
def test_ten_thousand_failures_with_long_logs_stay_usable(show, tmp_path):
    run, log = write(tmp_path / "run", [result("first", target="t0")]), "<\u00e9>\n" * 25_000
    for index in range(10_000):
        case, target = f"area/p{index // 160}[n={index // 16}]", f"t{index % 16}"
        failure = result(case, "error", target, summary=f"{index} {log[:900]}", logs={"output": log})
        failure.details, failure.reproduce = [f"detail {index}"], f"gpuvet run --target={target} '{case}'"
        run.plan[failure.key], run.finished[failure.key] = None, failure
    source = html.render(Summary([run]))
    assert len(source.encode()) < 10_000_000
    page = show(source)
    assert len(listed(page)) == 100
    page.click("#more")
    assert len(listed(page)) == 200
    page.fill("#search", "p62[")  # the last program still has evidence, and its last case a way to run it
    assert "detail 9920" in opened(page, "area/p62[n=620]").inner_text()
    page.select_option("#target", label="t15")
    last = opened(page, "area/p62[n=624]").inner_text()
    assert "no room" in last and "gpuvet run --target=t15 'area/p62[n=624]'" in last


def test_past_the_limit_on_rows_failures_are_kept(report, monkeypatch):
    monkeypatch.setattr(case_list, "MAX_ROWS", 2)
    page = report([result("a"), result("b"), result("c"), result("d", "crash")])
    assert listed(page) == ["d"]
    assert "Another 2 are only in the journal" in page.inner_text("#status")


def test_a_soak_shows_rates_and_drift(show, tmp_path):
    def one(round):
        free = Metric(80_000 - 2 * round, "MiB", 0, 0, 1)
        rare = result("a/" + "rare" * 20, "pass" if round % 50 else "wrong", summary="<b>off</b>", reproduce="x" * 200)
        return [result(FREE_MEMORY, metrics={"free": free}), rare, timed(10 + 5 * (round > 60), case="p/step")]

    page = show(html.render(Summary([soaked(tmp_path / "run", 100, one)])))
    failure = page.inner_text("#soak .failure")
    assert "wrong in 2 of 100 rounds (2%), first after 50s" in failure and "<b>off</b>" in failure
    leak, step = page.locator("#soak figure").all()
    assert "slid down 2 MiB a round" in leak.inner_text() and "stepped up 50% after 1m1s" in step.inner_text()
    line, mark = (step.locator(f"path.{part}").bounding_box() for part in ("values", "step"))
    assert (mark["x"] - line["x"]) / line["width"] == pytest.approx(0.6, abs=0.03)
    assert not cut_off_on_a_phone(page)
    page.click("#soak .failure a")
    assert "2 of 100 rounds" in page.inner_text(".case[open] .evidence")
