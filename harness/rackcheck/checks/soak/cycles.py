"""A rack's own soak, as a fold over its cycles: a checked collective, training, a burn, the NICs, and readings."""

from dataclasses import replace

from rackcheck.checks.soak import burn, loads, together
from rackcheck.checks.soak.state import Soak
from rackcheck.model.plan import Domain
from rackcheck.sdk.context import Context


def soaked(run: Context, domain: Domain) -> Soak:
    """Cycles until the hours are in, a step is lacking, or a fault makes further hours worthless."""

    def fold() -> Soak:
        misses = run.misses
        joint = together.soak_of(run, domain)
        if joint and (joint.is_ended or run.misses != misses) and not run.dry_run:
            return replace(joint, lacks_steps=run.misses != misses)
        soak = run.fold(
            ("soak so far", domain.name),
            begin=lambda: joint or loads.begin(run, domain),
            advance=lambda soak: _cycle(run, domain, soak),
            is_done=lambda soak: soak.is_ended or soak.seconds >= 3600 * hours_due(run, domain),
        )
        return replace(soak, lacks_steps=run.misses != misses)

    return run.remember(("soak", domain.name), fold, cite=True)


def hours_due(run: Context, domain: Domain) -> float:
    """A trial has one cycle, however long that takes."""
    return 0 if run.plan.policy.is_trial else run.soak_hours(domain)


def _cycle(run: Context, domain: Domain, before: Soak) -> Soak:
    soak, misses = replace(before, cycles=before.cycles + 1), run.misses
    for load in (loads.memory_test, loads.collective, loads.train, loads.burn_in, loads.nic_ring):
        if run.dry_run or not (soak.is_ended or run.misses != misses):
            soak = load(run, domain, soak)
    if not loads.has_readings(run, domain, soak.cycles) or (run.misses != misses and not run.dry_run):
        return soak
    return loads.read_after(run, domain, soak, burn.cycle_step_id(domain, soak.cycles))
