"""The one comparison, on tables of numbers."""

import random

import pytest

from rackcheck.comparison.compare import Fresh, compare
from rackcheck.comparison.references import Part
from rackcheck.comparison.rule import EVERY_PEER, Limits, Noise, Rule, Worse
from rackcheck.model.artifacts import Measurement
from rackcheck.model.criteria import Limit
from rackcheck.model.earlier import Baseline
from rackcheck.model.finding import Finding, Status
from rackcheck.store.criteria_file import shipped_criteria

METHOD = shipped_criteria("gb300").method
RACKS = Rule(one_can_lead=True)
TIMES = Rule(Worse.HIGHER, Noise.NONE, witnesses=1, one_can_lead=True)
GPUS = Rule(noise=Noise.PARTS, witnesses=EVERY_PEER)


def limits(percent, warn=None):
    limit = Limit(unit="%", fail=percent, warn=warn, source="test", basis="derived")
    return Limits(METHOD, limit, limit)


def launches(value, count=5):
    """Launches around a value, with a noise of about 0.5%."""
    return tuple(value * (1 + 0.005 * (-1) ** number * (number > 0)) for number in range(count))


def part(where, value, software="", floor=None, count=5, **traits):
    return Part(Measurement("figure", where, (), None, launches(value, count), "", software, floor), **traits)


def racks(*values, **traits):
    return [part(f"r{number}", value, **traits) for number, value in enumerate(values, 1)]


def again(**changed):
    """Each part gives its first figure again, but for those that are named."""

    def measure(figure):
        value = changed.get(figure.where, figure.value)
        measure.asked.append(figure.where)
        return value if isinstance(value, Fresh) else Fresh(launches(value, 8))

    measure.asked = []
    return measure


def objections(outcomes):
    return {
        each.finding.where: each.finding.status for each in outcomes if each.finding and each.finding.status != "pass"
    }


def failing(*names):
    return dict.fromkeys(names, "fail")


@pytest.mark.parametrize("measure_again", [again(), None], ids=["in a run", "in status"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((100, 100.5, 99.5, 101), {}),
        ((100, 100, 95), failing("r3")),
        ((100, 95, 95), failing("r2", "r3")),
        ((100, 100, 95, 95), failing("r3", "r4")),
        ((100, 95, 95, 95), failing("r2", "r3", "r4")),
        ((100, 101, 95, 95, 90, 95.5), failing("r3", "r4", "r5", "r6")),
        ((103, 100, 100, 100, 100), {}),
        ((100, 95), {"r2": "warn"}),
        ((100, 90), failing("r2")),
        ((100,), {}),
    ],
)
def test_the_healthy_level_is_that_of_the_best_group(values, expected, measure_again):
    assert objections(compare(racks(*values), RACKS, limits(2.5), measure_again)) == expected


def test_where_a_time_is_compared_the_best_group_is_the_lowest():
    assert objections(compare(racks(680, 240, 260, 670), TIMES, limits(30), again())) == failing("r1", "r4")


def gpus(slow, by_percent, spread_percent=0.4, seed=0):
    draw, parts = random.Random(seed), []
    for number in range(72):
        value = draw.gauss(100, spread_percent) * (1 - by_percent / 100 * (number < slow))
        parts.append(part(f"t{number // 4}/gpu{number % 4}", value, count=1))
    return parts


@pytest.mark.parametrize("slow", [1, 18, 35, 36, 37, 54, 70])
@pytest.mark.parametrize(("by_percent", "spread_percent"), [(20, 0.4), (20, 1.5), (5, 0.4)])
def test_slow_gpus_fail_however_many_they_are(slow, by_percent, spread_percent):
    parts = gpus(slow, by_percent, spread_percent)
    assert objections(compare(parts, GPUS, limits(2.5), again())) == failing(
        *(each.figure.where for each in parts[:slow])
    )


@pytest.mark.parametrize("spread_percent", [0.4, 1.5])
def test_healthy_gpus_pass(spread_percent):
    for seed in range(20):
        assert objections(compare(gpus(0, 0, spread_percent, seed), GPUS, limits(2.5))) == {}


def test_erratic_launches_widen_a_limit_only_so_far_and_never_their_own():
    erratic = Measurement("figure", "r4", (), None, (60, 130, 95, 70, 120), "")
    assert objections(compare([*racks(100, 100, 100), Part(erratic)], RACKS, limits(2.5)))["r4"] == "fail"
    noisy = [Part(Measurement("figure", name, (), None, (50, 150, 100), "")) for name in ("r1", "r2", "r3")]
    assert objections(compare([*noisy, part("r4", 90)], RACKS, limits(2.5)))["r4"] == "fail"


@pytest.mark.parametrize(
    ("fresh", "expected"),
    [
        ({"r1": 100}, {}),
        ({"r2": 95}, failing("r1", "r2")),
        ({"r2": 104}, failing("r1")),
        ({"r1": 86, "r2": 90, "r3": 90, "r4": 90}, failing("r1")),
        ({"r1": 100, "r2": 105, "r3": 105, "r4": 105}, failing("r1")),
        # The peers have sunk to the suspect's level, or all have sunk together.
        ({"r2": 95, "r3": 95, "r4": 95}, {"r1": "warn"}),
        (dict.fromkeys(("r1", "r2", "r3", "r4"), 88), failing("r1")),
        (dict.fromkeys(("r1", "r2", "r3", "r4"), 40), failing("r1", "r2", "r3", "r4")),
        ({"r1": Fresh((105,) * 7 + (70,))}, failing("r1")),
    ],
)
def test_what_fresh_launches_make_of_a_suspect_and_its_witnesses(fresh, expected):
    assert objections(compare(racks(95, 100, 100, 100, floor=85), RACKS, limits(2.5), again(**fresh))) == expected


def test_only_suspects_and_a_few_witnesses_are_measured_again():
    healthy, one_slow = again(), again()
    compare(racks(*[100] * 12), RACKS, limits(2.5), healthy)
    compare(racks(95, *[100] * 11), RACKS, limits(2.5), one_slow)
    assert (healthy.asked, len(one_slow.asked)) == ([], 1 + METHOD.confirming_peers)


def test_a_suspect_owes_its_fresh_launches_and_a_witness_does_not():
    not_run = Fresh(faults=(Finding(Status.SKIPPED, "", "it has not been run"),))
    outcomes = compare(racks(95, 100, 100), RACKS, limits(2.5), lambda figure: not_run)
    assert [bool(each.faults) for each in outcomes] == [True, False, False]
    [fault] = compare(racks(95, 100, 100), RACKS, limits(2.5), again(r1=Fresh()))[0].faults
    assert fault.status == "error"


def test_a_part_with_software_of_its_own_is_compared_with_the_rest_and_said_to_be():
    outcomes = compare([*racks(100, 100, 100, software="old"), part("r4", 94, "new")], RACKS, limits(2.5), again())
    assert objections(outcomes) == failing("r4")
    assert [each.has_software_of_its_own for each in outcomes] == [False, False, False, True]


def test_a_tray_with_software_of_its_own_is_not_its_own_peer():
    odd = [part(f"t99/gpu{index}", 80, "other", count=1) for index in range(4)]
    outcomes = compare([*gpus(0, 0), *odd], GPUS, limits(2.5), again())
    assert objections(outcomes) == failing(*(each.figure.where for each in odd))


@pytest.mark.parametrize(("older", "status"), [(94, "warn"), (70, "fail")])
def test_an_earlier_delivery_on_other_software_fails_only_if_software_cannot_explain_it(older, status):
    later = [part(f"r{number}", 100, "new", run="later") for number in (4, 5, 6)]
    outcomes = compare([*racks(older, older, older, software="old", run="first"), *later], RACKS, limits(2.5))
    assert objections(outcomes) == dict.fromkeys(("r1", "r2", "r3"), status)


def test_a_rack_that_was_slow_is_not_cleared_by_others_that_were():
    outcomes = compare(racks(95, 95, 95, was_slow=True), RACKS, limits(2.5), again())
    assert [each.has_peers for each in outcomes] == [False] * 3


@pytest.mark.parametrize(("first", "fresh", "expected"), [(98.5, 90, {}), (97.8, 97, failing("r1")), (90, 99, {})])
def test_a_drop_from_a_baseline_is_measured_again_before_it_counts(first, fresh, expected):
    baseline = Baseline(part("r1", 100).figure, "its acceptance")
    outcomes = compare([part("r1", first, baselines=(baseline,))], RACKS, limits(2.5, warn=2), again(r1=fresh))
    assert objections(outcomes) == expected
