"""The checks that a site cannot run, because its network or its access lacks what they read.

The planner leaves them out, and the results list them as not tested.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from harness.model.artifacts import Untested
from harness.model.finding import phase_of
from harness.model.plan import Plan
from harness.model.skips import is_skipped, names_check
from harness.networks import network_of
from harness.sdk.check import Check
from harness.sdk.lacks import Lack

CABLING = ("links.rails", "links.uplinks", "links.unit-tier")
_ON_THE_HOST = {
    "the kernel logs, and so Xids and reboots": ("*.xids",),
    "the hosts' software, clocks and drive health": (
        "inventory.host-software",
        "inventory.clock",
        "inventory.drive-health",
    ),
    "the rails' bit error rates, optics and cables": ("links.physical", *CABLING),
}


def _declared(plan: Plan) -> Iterator[tuple[tuple[str, ...], Untested]]:
    """What the site file says that the site does not have, with the patterns of the checks that need it."""
    if not plan.site.switch_access:
        yield ("nvlink.switch-*",), Untested("the switch trays", "the site has no access to them")
    if plan.kubernetes:
        reason = "it runs in the DRA driver's own pods; the tests across trays cannot pass without it"
        yield ("inventory.imex",), Untested("IMEX's own account of its domain", reason)
    network = network_of(plan)
    if plan.nics.guest or not network.shows_links:
        reason = (
            "a cloud's guest cannot read them" if network.shows_links else f"{network.name.upper()} has no view of them"
        )
        rates = "" if network.shows_links else "link rates, "
        yield ("links.physical",), Untested(f"the rails' {rates}bit error rates and optics", reason)
        yield CABLING, Untested("the rails' cables and leaves", reason)


def _without_the_host(plan: Plan) -> Iterator[Lack]:
    if plan.kubernetes and plan.kubernetes.host == "none":
        for what, patterns in _ON_THE_HOST.items():
            yield Lack(what, "a pod cannot read them", 'set kubernetes.host to "pod" or "ssh"', patterns, "no-host")


def _names(patterns: Iterable[str], check: str) -> bool:
    return any(names_check(pattern, check) for pattern in patterns)


def _is_declared(plan: Plan, check: str) -> bool:
    return any(_names(patterns, check) for patterns, _ in _declared(plan))


def is_out_of_reach(plan: Plan, check: str) -> bool:
    return _is_declared(plan, check) or any(_names(lack.skip, check) for lack in _without_the_host(plan))


def untested(plan: Plan) -> list[Untested]:
    """What the site has declared that it lacks, as far as the run's phases would have covered it."""
    return [gap for patterns, gap in _declared(plan) if any(phase_of(each) in plan.scope.phases for each in patterns)]


def undeclared(plan: Plan, checks: Iterable[Check]) -> Iterator[tuple[Check, Lack]]:
    """What keeps some of these checks out of reach though the site has not said so, with the first check of each."""
    wanted = [
        check
        for check in checks
        if plan.scope.profile in check.profiles
        and not is_skipped(plan.site.skip, check.name)
        and not _is_declared(plan, check.name)
    ]
    for lack in _without_the_host(plan):
        if own := [check for check in wanted if _names(lack.skip, check.name)]:
            patterns = tuple(each for each in lack.skip if any(names_check(each, check.name) for check in own))
            yield own[0], replace(lack, skip=patterns)
