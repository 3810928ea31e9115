"""The checks that a site cannot run, because its network or its access lacks what they read.

The planner leaves them out, and the results list them as not tested.
"""

from collections.abc import Iterable, Iterator, Sequence

from rackcheck.model.artifacts import Untested
from rackcheck.model.plan import Plan, is_skipped
from rackcheck.networks import network_of
from rackcheck.sdk.check import Check, Lack, Requires

_ON_THE_HOST = {
    "the kernel logs, and so Xids and reboots": {Requires.KERNEL_LOG},
    "the hosts' software, clocks and drive health": {Requires.HOST_PROGRAMS},
    "the rails' bit error rates, optics and cables": {Requires.PORT_COUNTERS, Requires.CABLE_VIEW},
}


def _declared(plan: Plan) -> dict[Requires, Untested]:
    """What the site file says that the site does not have."""
    lacking, network = {}, network_of(plan)
    if not plan.site.switch_access:
        lacking[Requires.SWITCH_LOGIN] = Untested("the switch trays", "the site has no access to them")
    if plan.kubernetes:
        reason = "it runs in the DRA driver's own pods; the tests across trays cannot pass without it"
        lacking[Requires.IMEX_DAEMON] = Untested("IMEX's own account of its domain", reason)
    if plan.nics.guest or not network.shows_links:
        what, reason = "bit error rates and optics", "a cloud's guest cannot read them"
        if not network.shows_links:
            what, reason = f"link rates, {what}", f"{network.name.upper()} has no view of them"
        lacking[Requires.PORT_COUNTERS] = Untested(f"the rails' {what}", reason)
        lacking[Requires.CABLE_VIEW] = Untested("the rails' cables and leaves", reason)
    return lacking


def _without_the_host(plan: Plan) -> dict[str, set[Requires]]:
    return _ON_THE_HOST if plan.kubernetes and plan.kubernetes.host == "none" else {}


def unavailable(plan: Plan) -> set[Requires]:
    return set(_declared(plan)).union(*_without_the_host(plan).values())


def untested(plan: Plan, checks: Iterable[Check]) -> list[Untested]:
    """What the site has declared that it lacks, as far as the run's phases would have covered it."""
    required = {each for check in checks if check.phase in plan.scope.phases for each in check.requires}
    return [gap for lacking, gap in _declared(plan).items() if lacking in required]


def is_asked_for(plan: Plan, check: Check) -> bool:
    """Whether the run's profile has the check, and --check names it if it names any."""
    named = plan.scope.named_checks
    return check.is_in(plan.scope.profile) and (not named or is_skipped(named, check.name))


def undeclared(plan: Plan, checks: Iterable[Check]) -> Iterator[tuple[Check, Lack]]:
    """What keeps some of these checks out of reach though the site has not said so, with the first check of each."""
    declared = _declared(plan).keys()
    wanted = [check for check in checks if is_asked_for(plan, check) and declared.isdisjoint(check.requires)]
    wanted = [check for check in wanted if not is_skipped(plan.site.skip, check.name)]
    for what, lacking in _without_the_host(plan).items():
        if own := [check for check in wanted if lacking.intersection(check.requires)]:
            fix = 'set kubernetes.host to "pod" or "ssh"'
            yield own[0], Lack(what, "a pod cannot read them", fix, skip_keys(own), "no-host")


def skip_keys(checks: Sequence[Check]) -> tuple[str, ...]:
    """The keys under [skip] that leave these checks out. One check of several phases takes one key."""
    endings = {check.name.partition(".")[2] for check in checks}
    if len(checks) > 1 and len(endings) == 1:
        return (f"*.{endings.pop()}",)
    return tuple(check.name for check in checks)
