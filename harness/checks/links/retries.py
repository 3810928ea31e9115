"""How often RoCE and EFA had to send again under load.

Congestion causes some of it, so the shipped limits only warn.
"""

from dataclasses import replace

from harness.checks.common.probes import NICS, rail_functions
from harness.model.artifacts import Untested
from harness.model.finding import Phase
from harness.model.plan import Domain
from harness.networks import network_of
from harness.sdk.cause import Cause
from harness.sdk.check import WITH_SLURM, Check, CheckOutput, Needs, Stage, domain_check
from harness.sdk.context import Context
from harness.sdk.limits import at_most, passed
from harness.sdk.readings import read

RETRIES = Cause("NIC sends many packets again", "Have the path from this NIC checked for loss.", code="nic-retries")


def _retries_check(phase: Phase) -> Check:
    def judge(run: Context, domain: Domain) -> CheckOutput:
        limits, visits = network_of(run.plan).retry_limits, run.visits_that_loaded(domain, phase)
        if not (limits and visits):
            return
        # The reading after the load is the one that the phase's error-growth check takes.
        labels = ("", f"-after-{phase}-{max(visits)}")
        before, after = (read(run, NICS, domain, label) for label in labels)
        yield from after.gaps
        if not (trays := [tray for tray in after.values if tray in before.values]):
            return
        first, last = (run.evidence.attempts(f"{domain.name}/{NICS.name}{label}")[0] for label in labels)
        seconds, counted = max((last.ended - first.ended).total_seconds(), 1), False
        for tray in trays:
            for pci, number in rail_functions(run.plan).items():
                ports = before.values[tray].ports.get(pci), after.values[tray].ports.get(pci)
                old, new = (port.hardware_counts if port else {} for port in ports)
                for name in (name for name in limits if name in old and name in new):
                    counted, gained = True, new[name] - old[name] if new[name] >= old[name] else new[name]
                    where, limit = f"{tray}/nic{number}", run.plan.limit(limits[name])
                    finding = at_most(gained / seconds, limit, where, f"the mean growth of {name} ({pci})")
                    yield replace(finding, metric=name) if finding.message else passed(tray)
        if not counted:
            yield Untested("the NICs' retries", "sysfs shows none of their hardware counters", domain.racks)

    return domain_check(
        f"{phase}.retries",
        RETRIES,
        passes="retry counters of the NICs grew slowly or not at all",
        needs=Needs.DOMAIN,
        profiles=WITH_SLURM,
        optional=True,
        stage=Stage.WATCH,
        first_readings=lambda run, domain: network_of(run.plan).retry_limits and read(run, NICS, domain),
        about=(
            f"On RoCE and EFA, the NICs seldom had to send again, from the run's start to the end of the {phase} load."
        ),
    )(judge)


CHECKS = tuple(map(_retries_check, (Phase.LINKS, Phase.SCALE_OUT)))
