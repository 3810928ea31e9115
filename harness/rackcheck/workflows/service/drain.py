"""Takes the trays that a run blames out of service, when the user asks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, TypeVar

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Confidence, FaultKind, Status, host_of
from rackcheck.model.plan import Plan
from rackcheck.model.results import Results
from rackcheck.schedulers import scheduler_of
from rackcheck.schedulers.interface import ListedTray, Query, TrayState
from rackcheck.workflows.observer import Observer
from rackcheck.workflows.run.launchers import Access, cluster_launcher

if TYPE_CHECKING:
    from rackcheck.launch.cluster import ClusterLauncher

T = TypeVar("T")
OUR_MARK = "rackcheck: "
"""Begins the reason of every drain that rackcheck makes. It resumes no other."""


class SchedulerLink:
    """Runs the scheduler's commands outside a run. A refusal raises InputError, in the scheduler's words."""

    def __init__(self, cluster: "ClusterLauncher") -> None:
        self._cluster = cluster

    def do(self, argv: Sequence[str]) -> str:
        output = self._cluster.scheduler.query(argv, stop=Event())
        if output.exit.code != 0:
            raise InputError(output.stderr.strip() or output.stdout.strip() or output.exit.note)
        return output.stdout

    def ask(self, query: Query[T]) -> T:
        return query.parse(self.do(query.argv))


@contextmanager
def scheduler_link(plan: Plan, site_path: Path, access: Access) -> Iterator[SchedulerLink]:
    cluster = cluster_launcher(plan, site_path, access)
    try:
        yield SchedulerLink(cluster)
    finally:
        cluster.close()


def is_our_drain(tray: ListedTray) -> bool:
    return tray.state is TrayState.DRAINED and tray.reason.startswith(OUR_MARK)


def is_anothers_drain(tray: ListedTray) -> bool:
    """Replacing its reason would lose it, and would let `retest --return` resume the tray."""
    return tray.state is TrayState.DRAINED and not is_our_drain(tray)


def blamed_trays(results: Results) -> dict[str, str]:
    """The trays with a hardware failure of their own, and the reason to drain each with."""
    trays = {tray for rack in results.racks.values() for tray in rack.trays}
    return {
        host_of(item.part): f"{OUR_MARK}{item.cause} ({item.part})"
        for item in results.diagnoses
        if item.status is Status.FAIL and item.kind is FaultKind.HARDWARE and item.confidence is not Confidence.NARROWED
        if host_of(item.part) in trays
    }


def drain_blamed(plan: Plan, results: Results, site_path: Path, access: Access, observer: Observer) -> None:
    if not (blamed := blamed_trays(results)):
        return
    try:
        if plan.simulated:
            _refuse_too_many(plan, set(blamed), set())
            for tray, reason in blamed.items():
                observer.note(f"Would drain {tray}: {reason}")
        else:
            with scheduler_link(plan, site_path, access) as link:
                _drain(plan, blamed, link, observer)
    except InputError as error:
        observer.warn(f"no tray was drained: {error}")


def _trays_on_site(plan: Plan) -> tuple[str, ...]:
    return tuple(tray for rack in plan.site.racks if not rack.planned for tray in rack.trays)


def _drain(plan: Plan, blamed: dict[str, str], link: SchedulerLink, observer: Observer) -> None:
    scheduler = scheduler_of(plan.site)
    listed = link.ask(scheduler.list_trays(_trays_on_site(plan))).trays
    theirs = [tray for tray in blamed if tray in listed and is_anothers_drain(listed[tray])]
    ours = {tray for tray, own in listed.items() if is_our_drain(own)}
    _refuse_too_many(plan, blamed.keys() - ours - set(theirs), ours)
    for tray, reason in blamed.items():
        if tray in theirs:
            observer.note(f"{tray} is already drained, and keeps its reason: {listed[tray].reason}")
            continue
        try:
            link.do(scheduler.drain(tray, reason))
            observer.note(f"Drained {tray}: {reason}")
        except InputError as error:
            observer.warn(f"{tray} was not drained: {error}")


def _refuse_too_many(plan: Plan, new: set[str], already: set[str]) -> None:
    """Many blamed trays more often mean a wrong limit or a shared fault than many bad trays. One is always allowed."""
    percent, total = plan.site.drain.max_percent, len(_trays_on_site(plan))
    if new and len(new | already) > max(1, percent * total / 100):
        raise InputError(
            f"with {hosts.fold(sorted(new))}, rackcheck would have {len(new | already)} of the site's {total} trays "
            f"out, and drain.max_percent allows {percent:g}%. Look for a cause that they share; then drain them by "
            "hand, or raise it"
        )
