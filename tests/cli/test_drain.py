from dataclasses import replace

import pytest

from rackcheck.model.earlier import EarlierFailure, FailureOutcome
from rackcheck.workflows.service.return_trays import why_it_stays_out
from tests.support.cli import rackcheck
from tests.support.simulation import small_run
from tests.support.sites import write_small_site

TWO_TRAYS = ("nvlink-down:r01-t01/gpu0/link1", "nvlink-down:r01-t03/gpu1/link5")


@pytest.mark.parametrize(("percent", "drained"), [(25, 0), (50, 2)])
def test_drain_takes_out_no_more_than_the_sites_share(tmp_path, percent, drained):
    site = write_small_site(tmp_path, 1, *TWO_TRAYS, drain={"max_percent": percent})
    done = rackcheck("run", "--site", site, "--phase", "nvlink", "--drain", code=1)
    assert done.stdout.count("Would drain") == drained
    assert ("2 of the site's 4 trays" in done.stderr) == (not drained)


def test_a_pass_that_leaves_the_trays_failure_standing_does_not_return_it():
    results = small_run(1, phases=("inventory",))
    failure = EarlierFailure(
        "r01-t02/gpu1",
        "Data is corrupted",
        "",
        ("r01",),
        "",
        (),
        results.started,
        (),
        (),
        FailureOutcome.STANDS,
        False,
        "",
    )
    standing = replace(results, earlier_failures=(failure,))
    assert "does not clear r01-t02/gpu1" in why_it_stays_out("r01-t02", standing)
    assert why_it_stays_out("r01-t01", standing) is None
    assert why_it_stays_out("r01-t01", None) == "the retest did not end"
