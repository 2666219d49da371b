"""What gpuvet adds to the JUnit file that pytest writes."""

import pytest
from _pytest.junitxml import LogXML

from gpuvet.reports import junit, text
from gpuvet.reports.summary import Summary
from gpuvet.result import Key, Result


def describe_case(xml: LogXML, report: pytest.TestReport, result: Result) -> None:
    element = xml.node_reporter(report)
    element.add_attribute("classname", result.key.target)
    element.add_attribute("name", report.nodeid)
    for name, value in (("outcome", result.outcome), *junit.metric_properties(result)):
        element.add_property(name, value)


def complete(xml: LogXML, summary: Summary, many_targets: bool, stopped_at_failure: bool) -> None:
    _add_causes(xml, summary)
    for target, facts in summary.facts.items():
        for name, value in (*junit.target_properties(target, facts), *junit.soak_properties(summary, target)):
            xml.add_global_property(f"{target} {name}" if many_targets else name, value)
    xml.add_global_property("seed", summary.seeds[0])
    xml.add_global_property("scope", junit.scope_property(summary))
    if defects := junit.defect_property(summary):
        xml.add_global_property("known defects", defects)
    for label in summary.labels:
        xml.add_global_property("label", label)
    xml.suite_name = " - ".join(["gpuvet", *summary.labels])
    # A file of passes alone must never stand for a run that was cut short, or that ran nothing.
    missing = [result for result in summary.results if result.outcome == "unfinished" and not stopped_at_failure]
    for target in summary.idle_targets():
        missing.append(Result(Key(target, "any case ran"), "unfinished", summary=junit.NOTHING_RAN))
    for result in missing:
        nodeid = summary.name(result)
        report = pytest.TestReport(nodeid, (nodeid, None, nodeid), {}, "failed", text.headline(result), "call")
        xml.pytest_runtest_logreport(report)
        xml.node_reporter(report).add_attribute("classname", result.key.target)
        xml.node_reporter(report).add_attribute("name", nodeid)
        xml.finalize(report)


def _add_causes(xml: LogXML, summary: Summary) -> None:
    """Only now are they known, so they go into elements that pytest has finished."""
    for name, value in junit.cause_properties(summary):
        xml.add_global_property(name, value)
    lines = junit.cause_lines(summary)
    named = {summary.name(result): lines[result.key] for result in summary.results if result.key in lines}
    for reporter in xml.node_reporters_ordered if named else ():
        case = reporter.to_xml()
        if (line := named.get(case.get("name", ""))) and (failure := case.find("failure")) is not None:
            failure.text = f"{line}\n{failure.text}"
