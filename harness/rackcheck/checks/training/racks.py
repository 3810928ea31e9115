"""Training on each rack alone, on pairs and on the site. No floor is claimed: peers and history judge the figures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rackcheck.checks.common.collective import setup_of
from rackcheck.checks.compute import probe
from rackcheck.checks.compute.gpu_figures import AMONG_RACKS, CONFIRMATIONS
from rackcheck.checks.peers.racks import compare_racks, figures_named
from rackcheck.checks.scale_out.rack_pairs import has_a_bad_rail, with_begun
from rackcheck.checks.training import blame, launch
from rackcheck.checks.training.launch import Launch
from rackcheck.checks.training.stragglers import NAME, RACK_LIMIT, slowing_faults, step_id
from rackcheck.comparison.compare import Fresh
from rackcheck.model.artifacts import Measurement, Trained, Untested
from rackcheck.model.finding import Finding, Phase, SkipReason, Status, host_of
from rackcheck.model.plan import Domain
from rackcheck.model.site import FABRIC
from rackcheck.model.wording import amount
from rackcheck.sdk import gates, spans
from rackcheck.sdk.check import ACCEPTANCE, FOR_TRAINING, CheckOutput, CheckStage, Figure, Needs, site_check
from rackcheck.sdk.comparing import domains_in
from rackcheck.sdk.context import Context

RACK, PAIRS, SITE = "training.rack", "training.pairs", "training.site"


def _passed(trained: Trained) -> Finding:
    said = f"a step on {trained.gpus:,} GPUs takes {trained.step_s:g} s, at {amount(trained.tflop_s, 'TFLOP/s')} a GPU"
    if trained.kept_percent is not None:
        said += f", which is {trained.kept_percent:g}% of one rack's rate"
    message = f"{said}; its replays agree, and the loss falls from {trained.first_loss:g} to {trained.last_loss:g}"
    return Finding(
        Status.PASS, trained.where, message, trained.tflop_s, unit="TFLOP/s", path=trained.path, proofs=trained.proofs
    )


def _figure(run: Context, name: str, trained: Trained, domains: Sequence[Domain]) -> Measurement:
    """A rack is compared by its rate, and a pair by the share of that which it keeps."""
    cap = run.plan.site.gpu_power_cap_watts
    parts = [f"{trained.layers} layers", f"capped at {cap:g} W" if cap else ""]
    if len(domains) > 1:
        parts.append("one unit" if len({domain.unit for domain in domains}) == 1 else "across units")
    setup = setup_of(run, launch.trays_of(run, domains), ", ".join(filter(None, parts)))
    value, unit = (trained.tflop_s, "TFLOP/s") if len(domains) == 1 else (trained.kept_percent or 0, "%")
    return Measurement(name, trained.where, trained.racks, trained.path, (value,), setup, trained.software, unit=unit)


def _with_share(run: Context, trained: Trained) -> Trained:
    """Racks train in step, so the share is of the slowest one's rate alone."""
    alone = (each for each in run.artifacts if isinstance(each, Trained) and each.kept_percent is None)
    rates = [each.tflop_s for each in alone if set(each.racks) < set(trained.racks)]
    return replace(trained, kept_percent=round(100 * trained.tflop_s / min(rates), 1)) if rates else trained


def _measure_again(run: Context, figure: Measurement, count: int) -> Fresh:
    domains = domains_in(run, figure)
    launches = [launch.launch(run, f"{figure.where}/training-{label}", domains) for label in CONFIRMATIONS[:count]]
    if faults := tuple(fault for each in launches for fault in each.faults):
        return Fresh(faults=faults)
    trained = [_with_share(run, each.trained) for each in launches if each.trained]
    return Fresh(tuple(_figure(run, figure.name, each, domains).value for each in trained))


def _laid_to_the_fabric(run: Context, figure: Measurement, finding: Finding) -> Iterator[Finding]:
    """Both racks train well alone, and their rails have passed."""
    yield _placed(run, replace(finding, cause=finding.cause or "fabric-slow"))


def _placed(run: Context, fault: Finding) -> Finding:
    """A fault of several racks' job is a rack's only if it names a part of that rack. A partner's is the fabric's."""
    racks = run.plan.racks_at(host_of(fault.part or fault.where))
    return replace(fault, racks=tuple(rack for rack in racks if rack in run.plan.scope.racks))


@site_check(
    RACK,
    "crash",
    needs=Needs.DOMAIN,
    profiles=FOR_TRAINING,
    lacks=probe.lacks_pytorch,
    figures=[Figure(RACK, _measure_again, AMONG_RACKS, RACK_LIMIT, len(CONFIRMATIONS))],
)
def rack(run: Context) -> CheckOutput:
    """Each rack trains a transformer with experts on NVLink: no rank hangs, replays agree, and the loss falls."""
    able, deterministic = [], set()
    for domain in run.loading(Phase.TRAINING):
        if lacks := probe.lacks_pytorch(run, domain):
            yield from lacks[0].reported(run.plan, domain)
            continue
        able.append(domain)
        with run.behind_gate(gates.beyond_scale_up(run, domain)):
            record = launch.step(run, step_id(domain, "1"), [domain])
        if record and blame.has_replayed_cleanly(output := launch.output_of(run, record).value):
            deterministic.add(output.software)
    for domain in able:
        with run.behind_gate(gates.beyond_scale_up(run, domain)):
            launched = launch.launch(run, step_id(domain, "1"), [domain], deterministic=deterministic)
        yield from launched.faults
        if trained := launched.trained:
            yield from (trained, _passed(trained))
            if not slowing_faults(run, domain):
                yield _figure(run, RACK, trained, [domain])


def _why_unfit(run: Context, domain: Domain) -> str | None:
    if reason := gates.scale_out(run, domain):
        return reason
    unmet = (each for each in run.found(domain) if each.check == RACK and not each.status.good)
    return "it has not trained alone" if run.gated and any(unmet) else None


def _why_not_together(run: Context, racks: int) -> str | None:
    if (most := run.plan.site.soak.max_burning_racks or racks) < racks:
        return f"soak.max_burning_racks is {most}"
    if not spans.tests_between_racks(run):
        return "the site skips the tests between racks"
    return None


def _across(run: Context, name: str, domains: Sequence[Domain], launched: Launch) -> CheckOutput:
    subjects = tuple(rack for domain in domains if domain in run.plan.domains for rack in domain.racks)
    for fault in launched.faults:
        yield replace(fault, racks=subjects) if fault.status is Status.SKIPPED else _placed(run, fault)
    if launched.trained is None:
        return
    trained = _with_share(run, replace(launched.trained, where=FABRIC) if name == SITE else launched.trained)
    yield from (trained, replace(_passed(trained), racks=subjects if name == PAIRS else ()))
    is_fabric_slow = any(each.status in (Status.FAIL, Status.WAIVED) for each in run.findings[""])
    is_slowed = any(slowing_faults(run, each) or has_a_bad_rail(run, each) for each in domains)
    if trained.kept_percent is not None and not (is_slowed or is_fabric_slow):
        yield _figure(run, name, trained, domains)


@site_check(
    PAIRS,
    "crash",
    needs=Needs.DOMAIN,
    profiles=FOR_TRAINING,
    optional=True,
    figures=[Figure(PAIRS, _measure_again, AMONG_RACKS, RACK_LIMIT, len(CONFIRMATIONS), explain=_laid_to_the_fabric)],
)
def pairs(run: Context) -> CheckOutput:
    """Pairs of racks train one model, with gradients on the NICs. The path is mixed, and never counts as scale-out."""
    due = run.loading(Phase.TRAINING)
    held = [each for each in (*run.plan.domains, *run.plan.partners) if each in due or run.holds(each)]
    held = [each for each in held if not probe.lacks_pytorch(run, each)]
    due = [each for each in due if each in held]
    if reason := _why_not_together(run, 2) if len(held) > 1 else "it takes two racks that can train":
        if due:
            yield Untested("training across racks", reason, tuple(rack for each in due for rack in each.racks))
        return
    reasons = {domain: _why_unfit(run, domain) for domain in held}
    fit = [domain for domain in held if not reasons[domain]]
    subjects, partners = [each for each in fit if each in due], [each for each in fit if each not in due]
    chosen = with_begun(run, PAIRS, spans.within_units(spans.in_turn(run.plan, subjects), partners), fit)
    for domain in due:
        if not any(domain in pair for pair in chosen):
            yield Finding(Status.SKIPPED, domain.name, reasons[domain] or "no other rack was fit to pair it with")
    for pair in chosen:
        yield from _across(run, PAIRS, pair, launch.launch(run, f"{spans.name_of(pair)}/pairs-1", pair))


@site_check(SITE, "crash", needs=Needs.DOMAIN, profiles=ACCEPTANCE, optional=True)
def site(run: Context) -> CheckOutput:
    """Every rack of a site of more than two trains one model. Its rate is given, and has no peer to judge it."""
    every = run.plan.all_domains
    if len(every) < 3:
        return
    absent = set(every) - {*run.plan.domains, *run.plan.partners}
    if reason := "not all its racks are in this run" if absent else _why_not_together(run, len(every)):
        yield Untested("training on the whole site", reason)
    elif [domain for domain in every if probe.lacks_pytorch(run, domain)]:
        yield Untested("training on the whole site", "not all its racks have PyTorch")
    elif unfit := [domain.name for domain in every if _why_unfit(run, domain)]:
        message = f"not every rack was fit for it ({', '.join(unfit)})"
        yield Finding(Status.SKIPPED, FABRIC, message, racks=(), skip=SkipReason.RACKS_UNFIT)
    else:
        launched = launch.launch(run, f"{FABRIC}/training-1", every)
        of_all = spans.name_of(every)
        faults = tuple(replace(each, where=FABRIC) if each.where == of_all else each for each in launched.faults)
        yield from _across(run, SITE, every, replace(launched, faults=faults))


@site_check(
    "training.rack-peers",
    "rack-slow",
    passes="figures of training are level with other racks' and with the rack's past",
    needs=Needs.DOMAIN,
    profiles=FOR_TRAINING,
    optional=True,
    limits={RACK_LIMIT: None},
    stage=CheckStage.COMPARE,
    compares=True,
)
def rack_peers(run: Context) -> CheckOutput:
    """No rack trains slower, and no pair keeps less of its rate, than its peers or its own baselines."""
    return compare_racks(run, "training", figures_named(run, (NAME, RACK, PAIRS)), with_baselines=True)
