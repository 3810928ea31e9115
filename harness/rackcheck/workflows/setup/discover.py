"""Writes a site file, or adds a delivery to one, by asking the trays or by reading Kubernetes' node labels."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from rackcheck.checks.common.programs import GPU_QUERY, NIC_PAIRING, NICS
from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.site import Site
from rackcheck.sdk.limits import commonest
from rackcheck.store import criteria_file, files, settings
from rackcheck.store.manifest import Listed
from rackcheck.store.settings import SiteFile
from rackcheck.store.site_file import parse_site
from rackcheck.tools import kubernetes, slurm
from rackcheck.tools.text import last_words
from rackcheck.workflows.run.launchers import Access
from rackcheck.workflows.setup import manifest, programs, rack_grouping
from rackcheck.workflows.setup.survey import Survey, ask_slurm, open_survey


def add_labelled_racks(
    site: SiteFile,
    existing: Site | None,
    head: dict[str, str],
    document: tomlkit.TOMLDocument,
    nodes: str | None,
    access: Access,
) -> list[str]:
    """Adds the racks to the document and, if the file names none, the generation to `head`. Gives the notes."""
    assert site.site.kubernetes
    output = ask_slurm(site, kubernetes.cluster_argv(site.site.kubernetes, for_run=True), access)
    if output.exit.code != 0:
        raise InputError(f"kubectl did not list the nodes: {output.exit.note or last_words(output.stderr)}")
    cluster = kubernetes.parse_cluster(output.stdout)
    named = hosts.expand(nodes) if nodes else [name for name, own in cluster.nodes.items() if own.gpus or own.product]
    found = {name: cluster.nodes[name] for name in named if name in cluster.nodes}
    notes = [f"stray: {name} is not a node" for name in named if name not in found]
    notes += [f"before a run: {problem.message}" for problem in cluster.problems]
    in_use = (label for label in kubernetes.DOMAIN_LABELS if any(label in own.domains for own in found.values()))
    label = next(in_use, kubernetes.DOMAIN_LABELS[0])
    if unlabelled := [name for name, own in found.items() if label not in own.domains]:
        notes.append(
            f"stray: {hosts.fold(unlabelled)}: no clique label, as when the fabric is down; add each to its rack"
        )
    if not (labelled := {name: own for name, own in found.items() if label in own.domains}):
        missing = f"no node has the label {label}, or a cloud's own; is GPU Feature Discovery running?"
        raise InputError("\n".join((missing, *notes)))
    if site.criteria.shapes[site.site.shape].racks > 1:
        raise InputError("a clique label does not tell the racks of one domain apart; list them in the site file")
    if "generation" in head:
        product = commonest(own.product for own in labelled.values()) or ""
        if not (known := [name for name in criteria_file.GENERATIONS if name in product.lower()]):
            raise InputError(f"the nodes' GPU is {product!r}; set `generation` in the site file, and try again")
        head["generation"] = known[0]
    cliques = defaultdict(list)
    for name, own in labelled.items():
        cliques[own.domains[label]].append(name)
    grouping = rack_grouping.Grouping([[trays] for trays in cliques.values()])
    added = rack_grouping.add_racks(document, existing, grouping, site.criteria.shapes[site.site.shape].trays_per_rack)
    return [*added, *notes, "NICs: no label shows them; unless they are the generation's own, set fabric.nic_profile"]


def discover(
    path: Path,
    nodes: str | None,
    partition: str | None,
    name: str | None,
    shape: str | None,
    access: Access,
    listed: Sequence[Listed] = (),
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
    if listed and not (nodes or partition):
        delivered = [rack for rack in (existing.racks if existing else ()) if not rack.planned]
        known_hosts = {hosts.short(host) for rack in delivered for host in (*rack.trays, *rack.switch_trays)}
        nodes = ",".join(each.host for each in listed if hosts.short(each.host) not in known_hosts)
        if not nodes:
            return _write(path, head, document, [], listed)
    if site.site.kubernetes:
        if partition:
            raise InputError("--partition is Slurm's; on Kubernetes give --nodes, or neither to take every GPU node")
        return _write(path, head, document, add_labelled_racks(site, existing, head, document, nodes, access), listed)
    if not (nodes or partition):
        raise InputError("give --nodes, --partition or --manifest")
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
        programs_found = programs.look_on(survey, tuple(nics))
    if not queries.keys() & set(trays):
        raise InputError(f"no tray of {hosts.fold(trays)} answered: {silent[trays[0]]}")
    found, criteria = {tray: rack_grouping.Tray.of(query) for tray, query in queries.items()}, site.criteria
    if "generation" in head:
        device = commonest(tray.device_id for tray in found.values())
        shipped = (criteria_file.shipped_criteria(name) for name in criteria_file.GENERATIONS)
        fitting = (own for own in shipped if own.has_gpu(device))
        if (known := next(fitting, None)) is None:
            raise InputError(f"these trays' GPUs (PCI device {device or 'none'}) are not GB200, GB300 or Rubin")
        criteria, head["generation"] = criteria if site.site.criteria else known, known.generation
    grouping = rack_grouping.group(found, criteria, site.site.shape)
    notes = rack_grouping.add_racks(document, existing, grouping, criteria.shapes[site.site.shape].trays_per_rack)
    fabric, note = rack_grouping.propose_nics(nics, criteria, rack_grouping.gpus_served(pairings, queries))
    if fabric and "fabric" not in keys and not existing:
        document["fabric"] = fabric
    elif "nics" in fabric:
        note += f"; [fabric] was left as it is:\n{tomlkit.dumps({'fabric': fabric}).strip()}"
    notes += [
        *grouping.notes,
        *(f"stray: {tray} did not answer: {why}" for tray, why in silent.items() if tray in trays),
        note,
    ]
    notes += programs.write_tools(document, programs_found)
    if not grouping.domains:
        raise InputError("\n".join(("no rack was found", *notes)))
    return _write(path, head, document, notes, listed)


def _write(
    path: Path, head: dict[str, str], document: tomlkit.TOMLDocument, notes: list[str], listed: Sequence[Listed]
) -> list[str]:
    notes += manifest.add_to_racks(document, listed) if listed else []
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
