import gc
import os
import resource

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# As the command does: a simulated run makes millions of small objects, and no cycles.
gc.set_threshold(100_000)

# Some tests crash a real program on purpose, and its dump would land in the checkout.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

pytest.register_assert_rewrite("tests.support")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the workers finish together."""
    slowest = ("real", "engine", "report", "cli")
    items.sort(key=lambda item: [item.path.parent.name != folder for folder in slowest])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every program that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
