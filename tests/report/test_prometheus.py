from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rackcheck.model.profile import Profile
from rackcheck.report.exports import prometheus
from tests.support.simulation import simulate


@pytest.fixture(scope="module")
def night():
    return simulate(3, "nvlink-down:r02-t07/gpu2/link11", profile=Profile.NIGHTLY)


def samples(results):
    return [each for family in text_string_to_metric_families(prometheus.render(results)) for each in family.samples]


def values(results, name, **labels):
    return [
        each.value
        for each in samples(results)
        if each.name == f"rackcheck_{name}" and labels.items() <= each.labels.items()
    ]


def test_a_night_reads_back(night):
    assert values(night, "last_run_timestamp_seconds") == [pytest.approx(night.ended.timestamp(), abs=0.001)]
    assert values(night, "verdict", verdict="rejected") == [1]
    assert sum(values(night, "verdict")) == 1
    assert values(night, "rack_verdict", verdict="rejected") == [0, 1, 0]
    assert values(night, "rack_open_items", rack="r02") == [1]
    assert values(night, "usable_trays") == [18, 17, 18]


def test_figures_are_by_domain_and_carry_their_path(night):
    [figure] = [each for each in night.figures if (each.name, each.where) == ("scale-up.all-reduce", "r01")]
    found = values(night, "bandwidth_bytes_per_second", domain="r01", figure=figure.name, path="scale-up")
    assert found == [pytest.approx(figure.value * 1e9)]
    assert {each.labels["domain"] for each in samples(night) if "domain" in each.labels} <= {"r01", "r02", "r03"}


def test_no_series_is_given_twice(night):
    series = [(each.name, *each.labels.items()) for each in samples(replace(night, figures=night.figures * 2))]
    assert len(series) == len(set(series))


def test_labels_stay_text(night):
    name = 'a"} 1\nup{b="\\n é'
    found = {(each.labels["site"], each.labels["simulated"]) for each in samples(replace(night, site=name))}
    assert found == {(name, "true")}
