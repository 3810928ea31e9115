"""Results as JUnit XML: a suite for each phase, a case for each finding."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from rackcheck.model.finding import Finding, Status, Verdict
from rackcheck.model.results import Results

_OUTCOMES = {
    Status.FAIL: "failure",
    Status.INVALID: "error",
    Status.ERROR: "error",
    Status.SKIPPED: "skipped",
    Status.WAIVED: "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
# XML cannot hold most of these even as references, and its readers turn a carriage return into a new line.
_UNFIT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, slots=True)
class _Case:
    classname: str
    name: str
    status: Status
    message: str
    detail: str = ""


def render(results: Results) -> str:
    suites = {"verdict": list(_verdicts(results))}
    actions = {index: f"{item.part}: {item.action}" for item in results.diagnoses for index in item.findings}
    for index, finding in enumerate(results.findings):
        suites.setdefault(finding.phase, []).append(_case(finding, actions.get(index)))
    for untested in results.not_tested:
        name = " ".join((untested.what, *untested.racks))
        suites.setdefault("not-tested", []).append(_Case("not-tested", name, Status.SKIPPED, untested.reason))
    title = f"{results.site}{' (simulated)' if results.simulated else ''}"
    root = _element(
        None,
        "testsuites",
        name=f"rackcheck {title}",
        time=f"{(results.ended - results.started).total_seconds():.0f}",
        **_counts([case for cases in suites.values() for case in cases]),
    )
    for name, cases in suites.items():
        _suite(root, f"{title}: {name}", cases, results)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _verdicts(results: Results) -> Iterator[_Case]:
    """A case for each verdict. CI systems stay green over skipped cases, so an incomplete verdict is an error."""
    verdicts = [("verdict", results.site, results.verdict), ("verdict.fabric", "fabric", results.fabric.verdict)]
    verdicts += [("verdict.rack", name, rack.verdict) for name, rack in results.racks.items()]
    statuses = {Verdict.REJECTED: Status.FAIL, Verdict.INCOMPLETE: Status.ERROR}
    for classname, name, verdict in verdicts:
        if verdict:
            yield _Case(classname, name, statuses.get(verdict, Status.PASS), f"the verdict is {verdict}")


def _case(finding: Finding, action: str | None) -> _Case:
    unit = f" {finding.unit}" if finding.unit else ""
    numbers = {"value": finding.value, "limit": finding.limit}
    lines = [f"{name}: {number:g}{unit}" for name, number in numbers.items() if number is not None]
    if finding.path:
        lines.append(f"path: {finding.path}")
    if action:
        lines.append(f"next step for {action}")
    if finding.status is not Status.PASS:
        lines += [f"evidence: {path}" for path in finding.evidence]
    return _Case(finding.check, finding.where, finding.status, finding.message, "\n".join(lines))


def _suite(root: ElementTree.Element, name: str, cases: Sequence[_Case], results: Results) -> None:
    suite = _element(root, "testsuite", name=name, timestamp=f"{results.started:%Y-%m-%dT%H:%M:%S}", **_counts(cases))
    properties = _element(suite, "properties")
    for key, value in (("run", results.run), ("simulated", str(results.simulated).lower())):
        _element(properties, "property", name=key, value=value)
    # Of cases with one name some readers keep only one, and it might be the pass.
    seen: Counter[tuple[str, str]] = Counter()
    for case in cases:
        seen[case.classname, case.name] += 1
        number = seen[case.classname, case.name]
        element = _element(
            suite, "testcase", classname=case.classname, name=f"{case.name} ({number})" if number > 1 else case.name
        )
        said = f"{case.status}: {case.message}"
        if outcome := _OUTCOMES.get(case.status):
            _element(element, outcome, type=case.status, message=said).text = _fit(case.detail)
        else:
            _element(element, "system-out").text = _fit(f"{said}\n{case.detail}".strip())


def _counts(cases: Sequence[_Case]) -> dict[str, str]:
    outcomes = Counter(_OUTCOMES.get(case.status) for case in cases)
    return {"tests": str(len(cases))} | {name: str(outcomes[outcome]) for name, outcome in _COUNTS.items()}


def _element(parent: ElementTree.Element | None, tag: str, /, **attributes: str) -> ElementTree.Element:
    fit = {name: _fit(value) for name, value in attributes.items()}
    return ElementTree.Element(tag, fit) if parent is None else ElementTree.SubElement(parent, tag, fit)


def _fit(text: str) -> str:
    return _UNFIT.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
