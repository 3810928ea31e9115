import pytest

from rackcheck.model import capacity
from rackcheck.model.errors import InputError
from tests.support.simulation import simulate


@pytest.mark.parametrize(
    ("racks", "unavailable", "size", "usable"),
    [(128, 0.02, 16, 2037), (128, 0.02, 18, 1602), (128, 0.02, 1, 2258), (2, 0, 16, 32), (2, 0, 9, 36), (2, 1, 1, 0)],
)
def test_the_model_gives_the_expected_nodes(racks, unavailable, size, usable):
    assert capacity.of_model(racks, 18, unavailable, [size]).segments == (capacity.Segment(size, usable),)


@pytest.mark.parametrize("size", [0, 19])
def test_a_segment_must_fit_in_a_domain(size):
    with pytest.raises(InputError, match="give 1 to 18 nodes"):
        capacity.of_model(4, 18, 0.02, [size])


@pytest.mark.parametrize(
    ("fault", "available", "segments"),
    [
        ("nvlink-down:r02-t07/gpu2/link11", 35, [(1, 35, "r02-t07", 1), (16, 32, None, 0), (18, 18, "r02-t07", 18)]),
        ("switch-down:r02-sw4", 18, [(1, 18, "r02-sw4", 18), (16, 16, "r02-sw4", 16), (18, 18, "r02-sw4", 18)]),
    ],
)
def test_a_run_names_the_repair_that_gains_most(fault, available, segments):
    results = simulate(2, fault, checks=("inventory.gpus", "nvlink.link-state", "nvlink.switch-health"))
    found = capacity.of_run(results, [1, 16, 18])
    assert (found.nodes, found.available_nodes) == (36, available)
    assert found.segments == tuple(capacity.Segment(*each) for each in segments)
