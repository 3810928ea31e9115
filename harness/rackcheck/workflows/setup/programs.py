"""Finds the test programs for `discover`, writes their paths under [tools], and says where to get the rest."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import tomlkit

from rackcheck.model import hosts
from rackcheck.model.site import Tools
from rackcheck.model.step import Command, StepKind
from rackcheck.sdk.limits import commonest
from rackcheck.sdk.readings import Probe
from rackcheck.tools import published
from rackcheck.tools.text import clean
from rackcheck.workflows.setup.rack_grouping import key_in
from rackcheck.workflows.setup.survey import Survey

_IN_THE_SITES_CONTAINER = ("all_reduce_perf", "alltoall_perf", "nvbandwidth", "python")
_UNPACKING_S = 900


@dataclass(frozen=True)
class Found:
    path: str | None
    where: str
    """`on the trays`, or in which image."""
    is_unfit: bool = False
    lacking: tuple[str, ...] = ()
    """The trays that do not have it there."""


def look_on(survey: Survey, trays: tuple[str, ...]) -> dict[str, Found]:
    """Each program that the site file does not name, where a run would start it. It is left out if nothing answered."""
    site, keys_in = survey.plan.site, defaultdict(list)
    for key in published.PROGRAMS:
        if key not in site.tools.model_fields_set and not (key == "dcgmi" and site.tools.burn):
            shared = site.slurm.container if key in _IN_THE_SITES_CONTAINER else None
            keys_in[site.image_of.get(site.tools.program(key), shared)].append(key)
    found = {}
    for image, keys in keys_in.items():
        answers = _in_image(survey, trays, tuple(keys)) if image else _on_trays(survey, trays, tuple(keys))
        for key in keys if answers else ():
            path = commonest(own.paths[key] for own in answers.values() if key in own.paths)
            is_unfit = any(key in own.unfit and own.paths[key] == path for own in answers.values())
            lacking = tuple(tray for tray, own in answers.items() if own.paths.get(key) != path)
            found[key] = Found(path, f"in {image}" if image else "on the trays", is_unfit, lacking)
    return found


def _on_trays(survey: Survey, trays: tuple[str, ...], keys: tuple[str, ...]) -> dict[str, published.Located]:
    return survey.read(Probe("locate", lambda plan: published.locate_argv(keys), published.parse), trays)[0]


def _in_image(survey: Survey, trays: tuple[str, ...], keys: tuple[str, ...]) -> dict[str, published.Located]:
    """An image is the same on every tray, so one free tray is enough."""
    # A step runs in the image of the program that its command names.
    argv = (*published.locate_argv(keys), survey.plan.site.tools.program(keys[0]))
    outputs = survey.run(StepKind.TRAYS, survey.one_held(trays), Command(argv, _UNPACKING_S, in_container=True))
    answers = {tray: published.parse(clean(output.stdout)) for tray, output in outputs.items()}
    return {tray: located for tray, located in answers.items() if not located.problems}


def write_tools(document: tomlkit.TOMLDocument, found: dict[str, Found]) -> list[str]:
    """Adds the paths that differ from the defaults, and gives the notes."""
    notes = []
    for key, own in found.items():
        if own.path is None or own.is_unfit:
            state = f"{own.path} {own.where} {published.UNFIT[key]}" if own.path else f"not found {own.where}"
            notes.append(f"missing: {key}: {state}; {published.PROGRAMS[key].source}")
            continue
        if own.path != Tools().program(key):
            tools: Any = document.setdefault(key_in(document, "tools"), tomlkit.table())
            tools[key] = own.path
            notes.append(f"tools.{key}: {own.path}, found {own.where}")
        if own.lacking:
            notes.append(f"missing: {key}: {hosts.fold(own.lacking)} lack {own.path}")
    if any(own.path is None or own.is_unfit for own in found.values()):
        notes.append("With pyxis, name an image under slurm.container or [slurm.containers], and run discover again")
    return notes
