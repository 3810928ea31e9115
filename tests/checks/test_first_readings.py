"""What a load is compared with is read before it, also where the phase that usually reads it is left out."""

import pytest

from rackcheck.engine.planner import foresee
from rackcheck.model.finding import Phase
from rackcheck.model.profile import Profile
from tests.support.simulation import collect, small_plan, small_run
from tests.support.tampering import ALWAYS

FIRST = ("kernel-log", "nvlink-errors", "nics", "mlxlink", "identity")
LINK = "r01-t02/gpu2/link11"


def failed(results):
    return {(finding.check, finding.where) for finding in results.findings if finding.status == "fail"}


def read_too_late(steps):
    first_load = next(
        index for index, step in enumerate(steps) if step.kind.is_load and "preflight" not in step.purpose
    )
    return [step.id for step in steps[first_load:] if step.ref.name in FIRST]


@pytest.mark.parametrize("phase", [Phase.COMPUTE, Phase.SCALE_UP, Phase.LINKS, Phase.SCALE_OUT, Phase.SOAK])
def test_a_phase_that_runs_alone_takes_its_first_readings_before_its_load(phase):
    plan = small_plan(2, phases=[phase])
    ran = [record.step for record in collect(plan).evidence.records.values()]
    assert {step.ref.name for step in ran} & {"kernel-log", "nics"}
    assert read_too_late(ran) == read_too_late([step for step, _ in foresee(plan)]) == []


@pytest.mark.parametrize("phase", [Phase.SCALE_UP, Phase.SCALE_OUT])
def test_errors_that_grow_under_one_phase_fail_it(phase):
    assert failed(small_run(2, f"nvlink-errors:{LINK}", phases=[phase])) == {(f"{phase}.error-growth", LINK)}


def test_a_site_that_skips_the_first_look_at_the_counters_still_sees_them_grow():
    skip = {"nvlink.error-counters": "the links were trained last week"}
    results = small_run(1, f"nvlink-errors:{LINK}", profile=Profile.BRINGUP, skip=skip)
    assert failed(results) == {("scale-up.error-growth", LINK)}


def test_retries_are_counted_from_before_the_load_without_the_check_of_error_growth():
    plan = small_plan(
        2, checks=(*ALWAYS, "scale-out.rail-split", "scale-out.retries"), fabric={"nic_profile": "oracle"}
    )
    ran = [record.step for record in collect(plan).evidence.records.values()]
    assert "r01/nics" in {step.id for step in ran} - set(read_too_late(ran))
