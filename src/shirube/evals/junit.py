"""A report as JUnit XML, which CI servers display."""

import re
from xml.etree import ElementTree

from shirube.evals.report import Report
from shirube.evals.trial import Failure, Trial

_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(report: Report) -> str:
    trials = report.trials or [
        Trial(name, number, failures=[] if passed else [Failure("a pass", "a failure")])
        for name, outcomes in report.outcomes.items()
        for number, passed in enumerate(outcomes, 1)
    ]
    begun = {trial.case for trial in trials}
    not_run = [name for name in report.outcomes if name not in begun]
    statuses, suite_name = [trial.status for trial in trials], report.agent or "evals"
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=suite_name,
        tests=str(len(trials) + len(not_run)),
        failures=str(statuses.count("failed")),
        errors=str(statuses.count("error")),
        skipped=str(len(not_run)),
        time=f"{sum(trial.duration_ms for trial in trials) / 1000:.3f}",
    )
    numbered = any(trial.number > 1 for trial in trials)
    for trial in trials:
        name = f"{trial.case} [{trial.number}]" if numbered else trial.case
        seconds = f"{trial.duration_ms / 1000:.3f}"
        test = ElementTree.SubElement(
            suite, "testcase", classname=suite_name, name=name, time=seconds
        )
        if not trial.passed:
            tag, why = "failure" if trial.failures else "error", trial.explain()
            ElementTree.SubElement(test, tag, message=why.partition("\n")[0]).text = why
            ElementTree.SubElement(test, "system-out").text = trial.transcript()
    for name in not_run:
        test = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=name)
        ElementTree.SubElement(test, "skipped", message="The suite stopped before this case.")
    ElementTree.indent(root)
    text = _ILLEGAL.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
