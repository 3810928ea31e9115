"""Writes a site file, or adds a delivery to one, by asking the trays."""

from pathlib import Path

import tomlkit

from harness.checks.common.probes import GPU_QUERY, NIC_PAIRING, NICS
from harness.model import hosts
from harness.model.errors import InputError
from harness.sdk.limits import commonest
from harness.store import criteria_file, files, settings
from harness.store.site_file import parse_site
from harness.tools import slurm
from harness.tools.text import last_words
from harness.workflows import rack_grouping
from harness.workflows.discover_labels import add_labelled_racks
from harness.workflows.launchers import Access
from harness.workflows.survey import Survey, open_survey


def discover(
    path: Path, nodes: str | None, partition: str | None, name: str | None, shape: str | None, access: Access
) -> list[str]:
    """Writes or extends the site file, and gives the notes. A file with no racks can hold its [ssh] and [slurm]."""
    try:
        document = (
            tomlkit.parse(files.read_text(path, files.MAX_SETTINGS_BYTES)) if path.exists() else tomlkit.document()
        )
    except tomlkit.exceptions.TOMLKitError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    keys = {key.lower() for key in document}
    head = {"name": name or path.stem, "generation": criteria_file.GENERATIONS[0]} | ({"shape": shape} if shape else {})
    head = {key: value for key, value in head.items() if key not in keys}
    if partition and not keys & {"slurm", "kubernetes"}:
        document["slurm"] = {"partition": partition}
    stand_in = "" if "racks" in keys else '\n[[racks]]\nname = "none"\nnodes = "none-yet"\n'
    if "generation" in head:
        # Until the trays have answered, a site with its own criteria is taken to be of their generation.
        so_far = parse_site(tomlkit.dumps(head) + tomlkit.dumps(document) + stand_in, path)
        head["generation"] = settings.criteria_of(so_far, path).generation
    site = settings.load_site(path, tomlkit.dumps(head) + tomlkit.dumps(document) + stand_in)
    existing = None if stand_in else site.site
    if site.site.kubernetes:
        if partition:
            raise InputError("--partition is Slurm's; on Kubernetes give --nodes, or neither to take every GPU node")
        return _write(path, head, document, add_labelled_racks(site, existing, head, document, nodes, access))
    if not (nodes or partition):
        raise InputError("give either --nodes or --partition")
    with open_survey(site, access) as survey:
        trays = hosts.expand(nodes) if nodes else _partition(survey, str(partition))
        if survey.plan.simulated and (unknown := set(trays) - site.site.rack_of.keys()):
            raise InputError(
                f"{path}: a simulated site has only the trays that it lists, and not {hosts.fold(unknown)}"
            )
        # A few trays of each listed rack show whether the new ones belong to it.
        witnesses = tuple(
            tray for rack in (existing.racks if existing else ()) if not rack.planned for tray in rack.trays[:2]
        )
        queries, silent = survey.read(GPU_QUERY, tuple(dict.fromkeys((*trays, *witnesses))))
        nics, _ = survey.read(NICS, tuple(tray for tray in trays if tray in queries))
        pairings, _ = survey.read(NIC_PAIRING, tuple(nics))
    if not queries.keys() & set(trays):
        raise InputError(f"no tray of {hosts.fold(trays)} answered: {silent[trays[0]]}")
    found, criteria = {tray: rack_grouping.Tray.of(query) for tray, query in queries.items()}, site.criteria
    if "generation" in head:
        device = commonest(tray.device_id for tray in found.values())
        shipped = (criteria_file.shipped_criteria(name) for name in criteria_file.GENERATIONS)
        fitting = (own for own in shipped if device in own.hardware.gpu_device_ids)
        if (known := next(fitting, None)) is None:
            raise InputError(f"these trays' GPUs (PCI device {device or 'none'}) are not GB200, GB300 or Rubin")
        criteria, head["generation"] = criteria if site.site.criteria else known, known.generation
    grouping = rack_grouping.group(found, criteria, site.site.shape)
    notes = rack_grouping.add_racks(document, existing, grouping, criteria.shapes[site.site.shape].trays_per_rack)
    fabric, note = rack_grouping.propose_nics(nics, criteria, rack_grouping.gpus_served(pairings, queries))
    if fabric and "fabric" not in keys and not existing:
        document["fabric"] = fabric
    elif fabric:
        note += (
            f"; [fabric] was left as it is:\n{tomlkit.dumps({'fabric': fabric}).strip()}" if "nics" in fabric else ""
        )
    notes += [
        *grouping.notes,
        *(f"stray: {tray} did not answer: {why}" for tray, why in silent.items() if tray in trays),
        note,
    ]
    if not grouping.domains:
        raise InputError("\n".join(("no rack was found", *notes)))
    return _write(path, head, document, notes)


def _write(path: Path, head: dict[str, str], document: tomlkit.TOMLDocument, notes: list[str]) -> list[str]:
    text = tomlkit.dumps(head) + ("\n" if head else "") + tomlkit.dumps(document)
    settings.load_site(path, text)
    files.rewrite(path, text)
    return notes


def _partition(survey: Survey, partition: str) -> tuple[str, ...]:
    output = survey.ask_slurm(slurm.nodes_argv((), partition))
    if not (nodes := slurm.parse_nodes(output.stdout).nodes):
        raise InputError(
            f"--partition: sinfo lists no node in {partition!r}. "
            f"{output.exit.note or last_words(output.stderr)}".strip()
        )
    return hosts.expand(",".join(nodes))
