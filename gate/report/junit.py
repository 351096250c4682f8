"""Writes a run as JUnit's XML, for GitLab and Jenkins.

Each case is a test, and so is each problem of the run as a whole.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..records import CaseResult, Effect, Run, Verdict
from ..units import lines
from . import shell
from .escaping import printable

_TAGS = {
    Verdict.FAIL: "failure",
    Verdict.ERROR: "error",
    Verdict.SKIPPED: "skipped",
    Verdict.KNOWN: "skipped",
}


def render_junit(run: Run) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="torchgate")
    steps = shell.steps_by_case(run)
    for result in run.cases:
        _add_case(suite, result, steps.get(result.id, []))
    for number, gap in enumerate(run.gaps, start=1):  # or a run without evidence would look green
        case = SubElement(suite, "testcase", classname="torchgate", name=f"evidence {number}")
        SubElement(case, "error", message=printable(str(gap)))
    for finding in run.blocking:
        case = SubElement(suite, "testcase", classname="torchgate", name=finding.kind.value)
        tag = "failure" if finding.effect is Effect.BLOCKS else "error"
        problem = SubElement(case, tag, message=printable(finding.message))
        problem.text = printable(lines(finding.message, finding.detail, finding.remedy))
    totals = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    del root.attrib["skipped"]  # Jenkins' schema has it on a suite alone
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _add_case(suite: Element, result: CaseResult, steps: list[str]) -> None:
    names = {"classname": printable(result.name), "name": printable(result.id)}
    case = SubElement(suite, "testcase", names, time=f"{result.measurement.seconds:.3f}")
    blocking = result.blocking
    if tag := _TAGS.get(result.verdict):
        findings = blocking or result.findings
        message = "; ".join(finding.message for finding in findings) or result.status
        outcome = SubElement(case, tag, message=printable(message))
        if blocking:
            reasons = (lines(f.message, f.detail, f.remedy) for f in blocking)
            outcome.text = printable(lines(*reasons, *steps))
    others = (finding.message for finding in result.findings if not finding.blocking)
    if output := lines(*others, result.measurement.log_tail):
        SubElement(case, "system-out").text = printable(output)
