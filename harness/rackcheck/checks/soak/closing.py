"""The end of a soak: the rack is measured and read again, by the checks that passed it before."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rackcheck.checks.common import after_load, again
from rackcheck.checks.common.collective import Series, judge, launch, operation_seconds
from rackcheck.checks.common.counters import gained, hours_between
from rackcheck.checks.inventory.host import HOST, SMART_LOGS, devices_on
from rackcheck.checks.preflight.allocation import drained_meanwhile
from rackcheck.checks.scale_out.rack_pairs import has_a_bad_rail
from rackcheck.checks.scale_up.collectives import TESTS, explain
from rackcheck.checks.soak.allocation import gate
from rackcheck.checks.soak.cycles import soaked
from rackcheck.checks.soak.state import STALLS
from rackcheck.checks.soak.watch import INVENTORY
from rackcheck.comparison.compare import Fresh, compare
from rackcheck.comparison.references import Part
from rackcheck.comparison.rule import Limits
from rackcheck.model.artifacts import Asset, Measurement
from rackcheck.model.earlier import Baseline
from rackcheck.model.finding import Finding, Phase, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.sdk.check import ACCEPTANCE, Check, CheckOutput, CheckStage, Needs, domain_check
from rackcheck.sdk.context import Context
from rackcheck.sdk.limits import at_most
from rackcheck.sdk.readings import read

_LAST_COLLECTIVE_S = 60
_MEASURED_AGAIN = (
    "compute.gemm-burst",
    "compute.gemm-bf16",
    "compute.gemm-fp8",
    "compute.corruption",
    "compute.memory-bandwidth",
    "scale-up.all-reduce",
    "scale-up.curve",
    "scale-out.rail-split",
    "training.stragglers",
)
_READ_ONCE = (
    # These tell of the time before the run. What a load adds is judged by its growth.
    *("inventory.xids", "inventory.slowdowns", "nvlink.error-counters", "links.error-counters"),
    # These tell of the site file, or of the fabric.
    *("inventory.rack-size", "links.uplinks", "links.unit-tier"),
)


@domain_check("soak.figures", "drift", needs=Needs.DOMAIN, profiles=ACCEPTANCE, gate=gate, optional=True)
def figures(run: Context, domain: Domain) -> CheckOutput:
    """After the soak, the compute figures, the vote and the collectives are as good as they were before it."""
    soak = soaked(run, domain)
    if soak.is_ended or (soak.lacks_steps and not run.dry_run):
        return
    misses, found, compared = run.misses, list[Finding](), 0
    for check in again.due(run, _MEASURED_AGAIN):
        if not all(run.usable(domain, tool.program(run.plan.site)) for tool in check.tools):
            continue
        # Such a rack is slow alone too, where no waiver was given. `soak.nics` has watched its other NICs.
        if check.phase is Phase.SCALE_OUT and has_a_bad_rail(run, domain):
            continue
        later = run.again(check, domain, "-closing")
        output = list(check.judge(later, domain))
        found += again.news_in(run, domain, check, output)
        for figure in output:
            if isinstance(figure, Measurement) and run.misses == misses:
                compared += 1
                found += _beside_its_past(run, later, figure)
    found += _stalls(run, domain)
    yield from found
    if compared and not found:
        yield Finding(Status.PASS, domain.name, f"{compared} figures are as good after the soak as before it")


def _stalls(run: Context, domain: Domain) -> Iterator[Finding]:
    """A cycle's collective comes before its burn, so one more must follow the last."""
    test, trays = TESTS["scale-up.all-reduce"], run.trays_of(domain)
    operations = math.ceil(_LAST_COLLECTIVE_S / operation_seconds(run, test))
    measured = launch(run, f"{domain.name}/soak-last-{test.collective}", test, trays, cycles=operations)
    if measured.proven is None:
        yield from explain(run, domain, series := Series(test, trays, (measured,)), judge(series, domain.name, None))
    elif (timing := measured.proven.timing).stalls > 1:
        share, what = 100 * timing.stalled_s / timing.loaded_s, "the time lost to stalls after the last burn"
        finding = at_most(round(share, 1), run.plan.limit(STALLS), domain.name, what)
        yield from (replace(finding, cause="stall"),) if finding.message else ()


def _beside_its_past(run: Context, later: Context, figure: Measurement) -> Iterator[Finding]:
    """A drop is confirmed by fresh launches, as one against a nightly run's baseline is."""
    declared, alike = run.registry.figures[figure.name], (figure.name, figure.where, figure.setup, figure.software)
    earlier = [
        Baseline(each, "the same test before the soak")
        for each in run.artifacts
        if isinstance(each, Measurement) and (each.name, each.where, each.setup, each.software) == alike
    ]

    def measure_again(suspect: Measurement) -> Fresh:
        assert declared.again
        return declared.again(later, suspect, declared.fresh_launches or run.plan.criteria.method.confirmations)

    limits = Limits(run.plan.criteria.method, baselines=run.plan.limit(declared.limit))
    [outcome] = compare([Part(figure, baselines=tuple(earlier[:1]))], declared.rule, limits, measure_again)
    yield from outcome.faults
    if outcome.finding and outcome.finding.status is not Status.PASS:
        yield replace(outcome.finding, cause="drift")


def _reading_checks(run: Context) -> list[Check]:
    return [
        check
        for check in again.due(run, run.plan.scope.checks)
        if check.phase is not Phase.PREFLIGHT and not check.comes_after_readings and check.name not in _READ_ONCE
    ]


@domain_check(
    INVENTORY,
    "not-measured",
    needs=Needs.DOMAIN,
    profiles=ACCEPTANCE,
    optional=True,
    stage=CheckStage.WATCH,
    limits={"soak.pcie-errors": None},
)
def inventory(run: Context, domain: Domain) -> CheckOutput:
    """After the soak, every check that only reads passes again, and no PCIe link or drive has gained errors."""
    visits, checks = run.visits_that_loaded(domain, Phase.SOAK), _reading_checks(run)
    if not visits or not checks:
        return
    label, watched = f"-after-soak-{max(visits)}", run.watched.get(domain.name)
    found, assets = list(watched.faults if watched else ()), []
    for check in checks:
        output = again.output_of(run.again(check, domain, label), domain)
        found += again.news_in(run, domain, check, output)
        assets += [item for item in output if isinstance(item, Asset)]
    found += (*_host_errors_gained(run, domain, label), *_versions_changed(run, assets))
    # A later visit asks the scheduler afresh, in its preflight.
    if run.evidence.visit.number in visits:
        found += drained_meanwhile(run, domain)
    first = {after_load.same_fault(each): each for each in reversed(found)}
    yield from (after_load.unless_known(run, domain, each) for each in reversed(first.values()))
    if not found:
        yield Finding(Status.PASS, domain.name, f"{len(checks)} checks that only read show nothing new after the soak")


def _versions_changed(run: Context, assets: Sequence[Asset]) -> Iterator[Finding]:
    """What was tested is then not what the rack runs, even if all its trays changed alike."""
    if "inventory.versions" not in run.plan.scope.checks:
        return
    first = run.remember("versions", lambda: {a.where: a.versions for a in run.artifacts if isinstance(a, Asset)})
    for asset in assets:
        for name, version in asset.versions.items():
            if version and (was := first.get(asset.where, {}).get(name) or version) != version:
                message, host = f"its {name} changed during the run, from {was} to {version}", host_of(asset.where)
                yield Finding(Status.FAIL, asset.where, message, cause="version-skew", part=host, metric=name)


def _host_errors_gained(run: Context, domain: Domain, label: str) -> Iterator[Finding]:
    """The checks above judge these counts since boot, and only warn of some. Under load they must hardly grow."""
    if "inventory.pcie" in run.plan.scope.checks:
        before, after = (_pcie_errors(run, domain, own) for own in ("", label))
        hours = hours_between(run, domain, HOST, "", label)
        for (where, counted), count in gained(before, after).items():
            if counted.startswith("correctable"):
                finding = at_most(count / hours, run.plan.limit("soak.pcie-errors"), where, f"the rate of {counted}")
            else:
                finding = Finding(Status.FAIL, where, f"gained under load: {count:,} {counted}", count, 0, "errors")
            if finding.message:
                yield replace(finding, cause="pcie-link", metric=counted)
    if "inventory.drive-health" in run.plan.scope.checks:
        before, after = (_media_errors(run, domain, own) for own in ("", label))
        for (tray, drive), count in gained(before, after).items():
            if (tray, drive) in before:
                message = f"gained under load: {count:,} media errors of {drive}"
                yield Finding(Status.FAIL, tray, message, count, 0, "errors", cause="drive", metric=drive)


def _pcie_errors(run: Context, domain: Domain, label: str) -> dict[tuple[str, str], int]:
    """Of the trays that were read before the load."""
    first = read(run, HOST, domain).values
    return {
        (where, f"{kind} PCIe errors of {what}"): count
        for tray, host in read(run, HOST, domain, label).values.items()
        for where, what, _, device in (devices_on(run, tray, host) if tray in first else ())
        for kind, count in device.errors.items()
    }


def _media_errors(run: Context, domain: Domain, label: str) -> dict[tuple[str, str], int]:
    return {
        (tray, drive): int(log.value.media_errors)
        for tray, logs in read(run, SMART_LOGS, domain, label).values.items()
        for drive, log in logs.sections.items()
        if log.value
    }
