"""JUnit from journals, for a run that pytest could not finish or for several runs at once."""

from collections.abc import Iterator

from gpuvet.reports import opening, text
from gpuvet.reports.summary import Summary
from gpuvet.result import Facts, Key, Result

# GitLab refuses a file over 30 MB. Escaping can make one character six bytes.
_BUDGET = 20_000_000
_LEAST = 200
_MOST_CAUSES = _MOST_DRIFTS = 20  # among the properties
NOTHING_RAN = "no case was chosen, or every one skipped, so nothing was validated"


class Budget:
    """Shares the room for failures' text, so that the file stays under the limit whatever a target prints."""

    def __init__(self, cases: int) -> None:
        self._cases = max(1, cases)
        self._left = max(0, _BUDGET - 1000 * cases)

    def evidence(self, result: Result) -> str:
        # Early failures may take more than an even share: most runs have few.
        room = max(_LEAST, self._left // min(self._cases, 200))
        self._cases = max(1, self._cases - 1)
        whole, limit = text.evidence(result), room
        while _escaped_size(shown := text.shorten(whole, limit)) > room and limit > _LEAST:
            limit = max(_LEAST, limit // 2)
        self._left -= _escaped_size(shown)
        return shown


def _escaped_size(shown: str) -> int:
    return len(shown.encode()) + 5 * sum(map(shown.count, "<>&\"'"))


def message(result: Result) -> str:
    return text.headline(result).partition("\n")[0][:_LEAST]


def target_properties(target: str, facts: Facts) -> Iterator[tuple[str, str]]:
    yield "target", target
    yield from text.properties(facts).items()


def metric_properties(result: Result) -> Iterator[tuple[str, str]]:
    for name, metric in result.metrics.items():
        yield name[:80], f"{metric.value:g} {metric.unit[:20]}".strip()


def defect_property(summary: Summary) -> str:
    return "; ".join(summary.defects())


def scope_property(summary: Summary) -> str:
    return "; ".join(line.removeprefix("scope: ") for line in summary.scope())


def soak_properties(summary: Summary, target: str) -> Iterator[tuple[str, str]]:
    for account in summary.soaks:
        if account.soak.target == target:
            yield "soak", account.extent()
            yield "free memory", account.free_words()
            moved = [each for each in account.metrics if each.move][:_MOST_DRIFTS]
            yield from ((f"drift {each.name}"[:_LEAST], each.words()) for each in moved)


def cause_lines(summary: Summary) -> dict[Key, str]:
    """What each failure's text starts with."""
    lines: dict[Key, str] = {}
    for number, cause in enumerate(summary.causes, 1):
        lines |= dict.fromkeys((result.key for result in cause.results), opening.heading(number, cause))
    return lines


def cause_properties(summary: Summary) -> Iterator[tuple[str, str]]:
    for number, cause in enumerate(summary.causes[:_MOST_CAUSES], 1):
        suspects = f"; suspects: {text.some(cause.suspects)}" if cause.suspects else ""
        yield f"cause {number}", f"{cause.title} ({opening.extent(cause)}){suspects}; simplest: {cause.cases[0]}"


def render(summary: Summary) -> str:
    from junit_xml import TestCase, TestSuite, to_xml_report_string

    budget, suites = Budget(len(summary.results)), {}
    scope, defects = scope_property(summary), defect_property(summary)
    causes, opens_with = cause_lines(summary), dict(cause_properties(summary))
    for target in summary.targets:
        properties = opens_with | dict(target_properties(target, summary.facts.get(target, Facts())))
        properties |= {"seed": ",".join(map(str, summary.seeds))} | {"label": "; ".join(summary.labels)}
        properties |= {"scope": scope, "known defects": defects} | dict(soak_properties(summary, target))
        properties = {key: value for key, value in properties.items() if value}
        suites[target] = TestSuite(" - ".join([f"gpuvet {target}", *summary.labels]), [], properties=properties)
    for result in summary.results:
        case = TestCase(summary.name(result), classname=result.key.target, elapsed_sec=result.seconds)
        if result.red:
            add = case.add_error_info if result.outcome in ("broken", "unfinished") else case.add_failure_info
            cause = f"{causes[result.key]}\n" if result.key in causes else ""
            add(message(result), cause + budget.evidence(result), result.outcome)
        elif result.outcome != "pass":
            case.add_skipped_info(message(result), budget.evidence(result) if result.failed else None)
        suite = suites[result.key.target]
        suite.test_cases.append(case)
        suite.properties |= {f"{case.name} {name}": value for name, value in metric_properties(result)}
    for target in summary.idle_targets():
        case = TestCase(f"any case ran@{target}", classname=target)
        case.add_error_info(NOTHING_RAN)
        suites[target].test_cases.append(case)
    return to_xml_report_string(list(suites.values()), prettyprint=False, encoding="utf-8")
