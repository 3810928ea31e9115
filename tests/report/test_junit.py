from dataclasses import replace

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

from rackcheck.model.finding import Finding, Status, Verdict
from rackcheck.model.profile import Profile
from rackcheck.report.exports import junit
from tests.support.simulation import simulate


@pytest.fixture(scope="module")
def night():
    return simulate(2, "nvlink-down:r02-t07/gpu2/link11", profile=Profile.NIGHTLY)


def cases(results):
    return [case for suite in JUnitXml.fromstring(junit.render(results).encode()) for case in suite]


def only(night, *findings, **changes):
    return replace(night, findings=findings, diagnoses=(), **changes)


def test_a_night_reads_back(night):
    xml, read = JUnitXml.fromstring(junit.render(night).encode()), cases(night)
    failed = {(case.classname, case.name) for case in read if case.is_failure}
    assert {("nvlink.link-state", "r02-t07/gpu2/link11"), ("verdict.rack", "r02"), ("verdict", "test")} <= failed
    assert ("verdict.rack", "r01") not in failed
    assert (xml.tests, xml.failures) == (len(read), len(failed))
    assert len(read) > len(night.findings)
    assert all("(simulated)" in suite.name for suite in xml)


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        (Status.PASS, []),
        (Status.WARN, []),
        (Status.FAIL, [Failure]),
        (Status.INVALID, [Error]),
        (Status.ERROR, [Error]),
        (Status.SKIPPED, [Skipped]),
        (Status.WAIVED, [Skipped]),
    ],
)
def test_outcomes(night, status, outcome):
    [case] = [case for case in cases(only(night, Finding(status, "r01", check="c"))) if case.classname == "c"]
    assert [type(each) for each in case.result] == outcome


def test_an_incomplete_run_is_not_green(night):
    [case] = [case for case in cases(only(night, verdict=Verdict.INCOMPLETE)) if case.classname == "verdict"]
    assert case.is_error


def test_text_stays_text(night):
    finding = Finding(Status.FAIL, "r01", '<a b="c">&amp; ]]> é\n\x00\x1b[0m\r\ufffe', check="c")
    [case] = [case for case in cases(only(night, finding, site="<\x07>")) if case.classname == "c"]
    assert case.result[0].message == 'fail: <a b="c">&amp; ]]> é\n\\x00\\x1b[0m\\r\\ufffe'


def test_two_findings_of_one_place_keep_apart(night):
    findings = Finding(Status.PASS, "r01", check="c"), Finding(Status.FAIL, "r01", check="c")
    assert [case.name for case in cases(only(night, *findings)) if case.classname == "c"] == ["r01", "r01 (2)"]
