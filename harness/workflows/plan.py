"""From a site and what the user chose to a plan, and to what a healthy run of it would do."""

from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import TypeVar

from harness.engine.catalogue import registry_for
from harness.engine.planner import Options as Options
from harness.engine.planner import foresee as foresee
from harness.engine.planner import make_plan
from harness.model.errors import InputError, suggest
from harness.model.finding import Phase
from harness.model.plan import Plan
from harness.model.profile import Profile
from harness.sim.world import World
from harness.store.cabling_plan import cabling_of
from harness.store.settings import SiteFile
from harness.workflows.pins import refuse_if_not_as_pinned

E = TypeVar("E", bound=StrEnum)


def choice(text: str, choices: Sequence[E], option: str) -> E:
    for each in choices:
        if each == text.lower():
            return each
    raise InputError(f"{option}: unknown value {text!r}; {suggest(text, choices)}")


def options(
    profile: str, phases: list[str] | None, racks: list[str] | None, partners: list[str] | None, keep_going: bool
) -> Options:
    chosen = [choice(name, list(Phase), "--phase") for text in phases or () for name in text.split(",")]
    return Options(choice(profile, list(Profile), "--profile"), chosen, racks or (), partners or (), keep_going)


def plan_for(site: SiteFile, chosen: Options, not_before: datetime | None = None) -> Plan:
    simulator = site.site.simulator
    now = datetime.now(UTC).replace(microsecond=0)
    if simulator and simulator.start:
        now = simulator.start.replace(tzinfo=simulator.start.tzinfo or UTC).astimezone(UTC)
    if simulator and not_before:
        now = max(now, not_before)
    plan = make_plan(site.site, site.criteria, chosen, now, cabling_of(site))
    refuse_if_not_as_pinned(site, plan.scope.racks)
    if simulator:
        try:
            World(plan, registry_for(plan.site).tools)
        except InputError as error:
            raise InputError(f"{site.path}: simulator: {error}") from error
    return plan
