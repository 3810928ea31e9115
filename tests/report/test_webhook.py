import json
from dataclasses import replace

import pytest

from rackcheck.model.earlier import OpenItem
from rackcheck.model.finding import Verdict
from rackcheck.model.profile import Profile
from rackcheck.model.results import Changes
from rackcheck.report.exports import webhook
from tests.support.simulation import START, simulate

ITEM = OpenItem("r01-t07", "a link is down", START, ("r01",), ())
PASSED, REJECTED = Verdict.PASSED, Verdict.REJECTED


@pytest.fixture(scope="module")
def night():
    results = simulate(1, profile=Profile.NIGHTLY)
    return lambda verdict, new=(), still_open=(), fixed=(): replace(
        results, verdict=verdict, changes=Changes(new, still_open, fixed, ())
    )


@pytest.mark.parametrize(
    ("before", "verdict", "changes", "said"),
    [
        (None, PASSED, {}, None),
        (PASSED, PASSED, {}, None),
        (REJECTED, REJECTED, {"still_open": (ITEM,)}, None),
        (None, Verdict.INCOMPLETE, {}, "test (SIMULATED), night of 2027-01-04: incomplete\n"),
        (PASSED, Verdict.INCOMPLETE, {}, "incomplete (was passed)"),
        (REJECTED, REJECTED, {"new": (ITEM,)}, "rejected\nNew:\n• r01-t07: a link is down"),
        (REJECTED, PASSED, {"fixed": (ITEM,)}, "passed (was rejected)\nFixed:\n• r01-t07: a link is down"),
    ],
)
def test_it_speaks_only_of_a_change(night, before, verdict, changes, said):
    message = webhook.message(night(verdict, **changes), before)
    assert said in message if said else message is None


def test_slacks_control_characters_are_escaped():
    assert json.loads(webhook.payload(["<!channel> &", "b"]))["text"] == "&lt;!channel&gt; &amp;\n\nb"


def test_the_worst_nights_fit_in_a_post(night):
    items = (replace(ITEM, cause="x" * 999),) * 500
    message = webhook.message(night(REJECTED, new=items, fixed=items), PASSED)
    assert "and 490 more" in message
    assert len(json.loads(webhook.payload([message] * webhook.NIGHTS_PER_POST))["text"]) < 40_000
