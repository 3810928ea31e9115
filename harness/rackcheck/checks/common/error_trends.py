"""An early warning: a link whose errors rise from one nightly run to the next, whether or not they pass a limit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from rackcheck.checks.common import counters
from rackcheck.checks.common.programs import LINK_ERRORS
from rackcheck.checks.links.ber import ports_of
from rackcheck.model.artifacts import ErrorHistory
from rackcheck.model.finding import Finding, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.wording import amount
from rackcheck.sdk.check import NIGHTLY, CheckOutput, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import passed
from rackcheck.sdk.readings import read

_KEPT = 8
_LOWEST_BER = 1e-16
"""The tools print 15e-255 for no errors. A rise from there to a rate this low says nothing."""
_PASSES = "trays have no link whose errors are climbing"

Values = Mapping[tuple[str, str], float]
"""By place and quantity."""


def _judge(run: Context, source: str, trays: Iterable[str], counts: Values, rates: Values) -> CheckOutput:
    """What could not be read is for the checks of the counters to report, so this never does more than warn."""
    earlier = run.remember(
        "error histories", lambda: {(each.where, each.source): each.series for each in run.plan.earlier.error_histories}
    )
    runs, factor = run.plan.limit("links.climbing-runs"), run.plan.limit("links.climbing-ber").warn or 1
    by_tray: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for key, value in {**counts, **{key: rate for key, rate in rates.items() if rate > _LOWEST_BER}}.items():
        by_tray[host_of(key[0])][key] = value
    for tray in trays:
        before, series, findings = earlier.get((tray, source)), {}, []
        for (where, name), value in by_tray[tray].items():
            is_rate = (where, name) in rates
            # What an earlier run read and did not keep was zero.
            past = () if before is None else before.get(f"{where} {name}", (0.0,))
            own = series[f"{where} {name}"] = (*past, value)[-_KEPT:] if past and value > past[-1] else (value,)
            steep = not is_rate or own[-1] >= factor * max(own[0], _LOWEST_BER)
            if steep and runs.warn is not None and len(own) - 1 > runs.warn:
                shown = " to ".join(amount(each, "BER" if is_rate else None) for each in own)
                message = f"{name} has risen in {len(own) - 1} nightly runs in a row: {shown}"
                findings.append(
                    Finding(
                        Status.WARN,
                        where,
                        message,
                        len(own) - 1,
                        runs.warn,
                        runs.unit,
                        runs.basis,
                        metric=name,
                        criterion=runs.name,
                    )
                )
        yield ErrorHistory(tray, source, series)
        yield from findings or [passed(tray)]


def _counts(snapshot: counters.Snapshot) -> Values:
    return {key: count for own in snapshot.counts.values() for key, count in own.items()}


@domain_check("nvlink.error-trend", "errors-climbing", passes=_PASSES, profiles=NIGHTLY, optional=True)
def nvlink_trend(run: Context, domain: Domain) -> CheckOutput:
    """Warns of an NVLink whose error counts or bit error rates have risen in several nightly runs in a row."""
    snapshot = counters.NVLINK.snapshot(run, domain, "")
    rates = {
        (f"{tray}/gpu{gpu}/link{link}", name): rate
        for tray, errors in read(run, LINK_ERRORS, domain).values.items()
        for (gpu, link, name), rate in errors.rates.items()
    }
    return _judge(run, "nvlink", snapshot.counts, _counts(snapshot), rates)


@domain_check("links.error-trend", "errors-climbing", passes=_PASSES, profiles=NIGHTLY, optional=True)
def port_trend(run: Context, domain: Domain) -> CheckOutput:
    """Warns of a port whose error counts or bit error rates have risen in several nightly runs in a row."""
    snapshot = counters.NIC.snapshot(run, domain, "")
    ports = ports_of(run, domain)[0] if "links.physical" in run.plan.scope.checks else {}
    rates = {
        (where, f"{kind} BER ({pci})"): rate
        for (where, pci), link in ports.items()
        for kind, rate in (("raw", link.raw_ber), ("effective", link.effective_ber), ("symbol", link.symbol_ber))
        if rate is not None
    }
    return _judge(run, "nic", snapshot.counts, _counts(snapshot), rates)
