"""Asks trays and Slurm a few questions outside any run, for `discover` and `topology`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from rackcheck.checks.common.programs import GPU_QUERY
from rackcheck.engine.planner import Options, make_plan
from rackcheck.launch.interface import Launcher
from rackcheck.model import hosts
from rackcheck.model.plan import Plan, domains_of
from rackcheck.model.step import JOB, Command, ExitReason, Output, Step, StepKind
from rackcheck.sdk.limits import commonest
from rackcheck.sdk.readings import Probe, T
from rackcheck.sim.launcher import SimulatedLauncher
from rackcheck.store.settings import SiteFile
from rackcheck.tools import slurm
from rackcheck.tools.text import clean, last_words
from rackcheck.workflows.run.launchers import Access, cluster_launcher
from rackcheck.workflows.setup import rack_grouping


@dataclass
class Survey:
    plan: Plan
    launcher: Launcher
    held: tuple[str, ...] | None = None
    """The trays that it has taken from Slurm, once it has tried to."""

    def run(self, via: StepKind, trays: tuple[str, ...], command: Command) -> dict[str, Output]:
        if not trays:
            return {}
        self.launcher.submit(Step("survey", "survey", via, trays, command))
        while not (outcomes := self.launcher.wait()):
            pass
        return outcomes[0].outputs

    def ask_slurm(self, argv: tuple[str, ...]) -> Output:
        return self.run(StepKind.LOGIN, (JOB,), Command(argv, self.plan.criteria.method.reading_seconds))[JOB]

    def _hold(self, trays: tuple[str, ...], most: int) -> tuple[str, ...]:
        """Takes those of the trays that are free, unless it has tried before."""
        if self.held is None:
            settings = self.plan.site.slurm
            nodes = slurm.parse_nodes(self.ask_slurm(slurm.nodes_argv(trays, settings.partition)).stdout).nodes
            free = [tray for tray in trays if tray in nodes and nodes[tray].is_free(bool(settings.reservation))]
            self.held = tuple(free[:most])
            if self.held:
                self.run(StepKind.ALLOCATE, self.held, Command(("--time=30",), settings.wait_seconds))
        return self.held

    def one_held(self, trays: tuple[str, ...]) -> tuple[str, ...]:
        """A tray on which a step can start, or none."""
        return self._hold(trays, 1)[:1]

    def read(self, probe: Probe[T], trays: tuple[str, ...]) -> tuple[dict[str, T], dict[str, str]]:
        """What each tray said, and why the others said nothing. Trays that refuse SSH are taken from Slurm, if free."""
        site = self.plan.site
        command = Command(probe.argv(self.plan), self.plan.criteria.method.reading_seconds)
        outputs = self.run(StepKind.TRAYS, trays, command)
        refused = tuple(tray for tray in trays if outputs[tray].exit.ending is ExitReason.NOT_STARTED)
        if refused and site.ssh.trays != "ssh" and self.held is None and not site.kubernetes:
            outputs |= self.run(StepKind.TRAYS, self._hold(refused, len(refused)), command)
        values = {tray: probe.parse(clean(output.stdout)) for tray, output in outputs.items()}
        silent = {
            tray: outputs[tray].exit.note or last_words(outputs[tray].stderr) or value.problems[0].message
            for tray, value in values.items()
            if value.problems
        }
        return {tray: value for tray, value in values.items() if tray not in silent}, silent


@contextmanager
def open_survey(site: SiteFile, access: Access) -> Iterator[Survey]:
    # A rack that is still planned may have just arrived.
    racks = tuple(rack.model_copy(update={"planned": False}) for rack in site.site.racks)
    plan = make_plan(site.site.model_copy(update={"racks": racks}), site.criteria, Options(), datetime.now(UTC))
    launcher = (
        SimulatedLauncher(plan) if plan.simulated else cluster_launcher(plan, site.path, replace(access, job=None))
    )
    try:
        yield Survey(plan, launcher)
    finally:
        launcher.close()


def ask_slurm(site: SiteFile, argv: tuple[str, ...], access: Access) -> Output:
    with open_survey(site, access) as survey:
        return survey.ask_slurm(argv)


def misplaced(site: SiteFile, access: Access) -> list[str]:
    """A sentence for each tray that is not in the NVLink domain that the site lists, or could not be asked."""
    domains = [domain for domain in domains_of(site.site) if not site.site.rack_of[domain.trays[0]].planned]
    with open_survey(site, access) as survey:
        queries, silent = survey.read(GPU_QUERY, tuple(tray for domain in domains for tray in domain.trays))
    real = {tray: rack_grouping.Tray.of(query).domain for tray, query in queries.items()}
    said = [f"{hosts.fold(silent)} could not be asked: {next(iter(silent.values()))}"] if silent else []
    owners: dict[str | None, str] = {}
    for domain in domains:
        usual = commonest(real[tray] for tray in domain.trays if real.get(tray))
        if usual and owners.setdefault(usual, domain.name) != domain.name:
            said.append(f"{domain.name} and {owners[usual]} are one NVLink domain")
        if strays := [tray for tray in domain.trays if tray in real and (real[tray] != usual or not usual)]:
            said.append(f"{hosts.fold(strays)}: not in the NVLink domain of {domain.name}")
    return said
