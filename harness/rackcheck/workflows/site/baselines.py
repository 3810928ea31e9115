"""Chooses what a new run takes from the site's history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rackcheck.ledger.ledger import Ledger
from rackcheck.ledger.standing import standings
from rackcheck.model.artifacts import Agreed, Measurement
from rackcheck.model.earlier import Baseline, Earlier, configuration_of
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Place, host_of
from rackcheck.model.plan import Plan
from rackcheck.model.site import FABRIC
from rackcheck.store.history import History
from rackcheck.store.index import Digest

_TREND_NIGHTS = 90
_NIGHTS_OF_READINGS = 10
"""How far back to look for a tray that the last nightly run could not read."""
_Key = tuple[str, str, str]


def with_earlier(plan: Plan, history: History, ledger: Ledger) -> Plan:
    """The plan, with all that the run needs of the site's past frozen into it."""
    refuse_unfit_partners(plan.scope.partners, ledger)
    racks = standings(ledger)[0]
    accepted = {each.name: each.basis.run for each in racks if each.basis and each.is_accepted}
    earlier = _for_the_night(plan, history) if plan.policy.follows_history else Earlier()
    if not plan.policy.follows_history or plan.scope.owed.comparisons:
        earlier = replace(earlier, peers=_peers(plan, history, accepted))
    mine = set(plan.scope.racks)
    failures = [
        failure
        for subject in ledger.subjects
        for failure in ledger.failures(subject)
        if failure.serials
        or subject in mine
        or (subject == FABRIC and mine.intersection(ledger.racks_at(failure.item.part)))
    ]
    failed = mine.intersection(failure.subject for failure in failures)
    parts = tuple(part for rack in sorted(mine if plan.scope.serviced else failed) for part in ledger.parts_of(rack))
    first_name = history.first_name()
    earlier = replace(
        earlier,
        failures=tuple(failures),
        parts=parts,
        owed=tuple(each for rack in racks for each in rack.owed),
        votes=_votes(history, accepted),
        first_name=first_name if first_name != plan.site.name else "",
    )
    return replace(plan, earlier=earlier, waivers=ledger.policy.waivers)


def _votes(history: History, accepted: dict[str, str]) -> tuple[Agreed, ...]:
    finished = {entry.run for entry in history.runs()}
    runs = dict.fromkeys(run for run in accepted.values() if run in finished)
    return tuple(vote for run in runs for vote in history.digest(run).votes if accepted.get(vote.racks[0]) == run)


def refuse_unfit_partners(partners: Sequence[str], ledger: Ledger) -> None:
    for rack in standings(ledger)[0] if partners else ():
        if rack.name in partners and not rack.is_accepted:
            why = (
                f"{rack.name} is {rack.stage}" if rack.was_accepted else f"no run of this site has accepted {rack.name}"
            )
            raise InputError(f"--partner: {why}; name an accepted rack, or test both with --rack")


def _peers(plan: Plan, history: History, accepted: dict[str, str]) -> tuple[Measurement, ...]:
    """The figures of the accepted racks that are not in this run."""
    finished = {entry.run for entry in history.runs()}
    others = {rack: run for rack, run in accepted.items() if rack not in plan.scope.racks and run in finished}
    peers = [
        replace(figure, curve=())
        for run in dict.fromkeys(others.values())
        for figure in history.digest(run).figures
        if host_of(figure.where) not in plan.site.rack_of
        and figure.racks
        and all(others.get(rack) == run for rack in figure.racks)
    ]
    return tuple(peers)


def _figures_by_rack(digest: Digest) -> Iterator[tuple[_Key, Measurement]]:
    """A run's figures by rack, with a pair's under both its racks. Those that failed that night are left out."""
    for figure in digest.figures:
        for where in Place.of(figure.where).members:
            if not {*figure.racks, where} & digest.failed:
                yield (figure.name, figure.setup, where), replace(figure, where=where, curve=())


def _pooled(figures: Sequence[Measurement]) -> Measurement:
    return replace(figures[-1], samples=tuple(sample for figure in figures for sample in figure.samples))


def _for_the_night(plan: Plan, history: History) -> Earlier:
    fixed, configuration, since = _from_reference_runs(plan, history)
    nights, needed = history.nights(), plan.criteria.method.baseline_nights
    # The first good nights stay the baseline for good, so that a slow slide cannot take it along.
    first = _good_nights(history, nights, since, needed)
    for key, found in first.items():
        if key not in fixed and len(found) == needed:
            fixed[key] = Baseline(_pooled([figure for figure, _ in found]), f"its first {needed} good nights")
    for run in dict.fromkeys(found[0][1] for found in first.values()):
        configuration = configuration_of(history.digest(run).assets) | configuration
    latest = _good_nights(history, nights[::-1], since, needed)
    recent = [
        Baseline(_pooled([figure for figure, _ in found]), f"its last {needed} good nights", recent=True)
        for found in latest.values()
        if len(found) == needed
    ]
    last_measured = history.last_measured()
    last = history.digest(nights[-1]) if nights else None
    changes = last.changes if last else None
    return Earlier(
        baselines=(*fixed.values(), *recent),
        configuration=configuration,
        last_tested=last_measured.get("scale-up.all-reduce", {})
        | ({FABRIC: history.runs()[0].started} if history.runs() else {}),
        last_measured=last_measured,
        baseline_moves={rack: move.after for move in history.moves() for rack in move.racks},
        nights_so_far=len(nights) and len(history.events()),
        counts=history.last_counts(),
        error_histories=tuple(
            {
                (each.where, each.source): each
                for run in nights[-_NIGHTS_OF_READINGS:]
                for each in history.digest(run).error_histories
            }.values()
        ),
        open_items=history.open_items(),
        sources=tuple(dict.fromkeys(run for found in (*first.values(), *latest.values()) for _, run in found)),
        nights=changes.nights[-_TREND_NIGHTS:] if changes else (),
    )


def _from_reference_runs(
    plan: Plan, history: History
) -> tuple[dict[_Key, Baseline], dict[str, dict[str, str]], dict[str, str]]:
    """Each rack's baselines from its signed acceptance, or from the run that its baseline was moved to."""
    fixed: dict[_Key, Baseline] = {}
    configuration: dict[str, dict[str, str]] = {}
    since: dict[str, str] = {}
    references = history.references()
    for run, origin in dict.fromkeys(references.values()):
        digest = history.digest(run)
        racks = {rack for rack, (own, _) in references.items() if own == run}
        since |= dict.fromkeys(racks, run)
        # A baseline is moved to accept a slower figure, so there a failed figure counts too.
        for key, figure in _figures_by_rack(replace(digest, failed=frozenset())):
            if racks.issuperset(plan.racks_at(figure.where)):
                fixed[key] = Baseline(figure, origin)
        configuration |= {
            host: own
            for host, own in configuration_of(digest.assets).items()
            if racks.intersection(plan.racks_at(host))
        }
    return fixed, configuration, since


def _good_nights(
    history: History, nights: Iterable[str], since: dict[str, str], needed: int
) -> dict[_Key, list[tuple[Measurement, str]]]:
    """Up to `needed` figures of each kind, in the order of `nights`, none from before the rack's reference run."""
    found: dict[_Key, list[tuple[Measurement, str]]] = defaultdict(list)
    started = {entry.run: entry.order for entry in history.runs()}
    for run in nights:
        for key, figure in _figures_by_rack(history.digest(run)):
            if len(found[key]) < needed and all(
                rack not in since or started[run] >= started[since[rack]] for rack in figure.racks
            ):
                found[key].append((figure, run))
    return {key: own for key, own in found.items() if own}
