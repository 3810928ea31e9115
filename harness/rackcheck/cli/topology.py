"""`rackcheck topology`: whether Slurm knows where the NVLink domains are."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from rackcheck.cli import options as o
from rackcheck.model.errors import InputError
from rackcheck.model.wording import counted

if TYPE_CHECKING:
    from rackcheck.model.plan import Domain
    from rackcheck.schedulers.slurm_topology import Comparison, Span
    from rackcheck.store.settings import SiteFile
    from rackcheck.workflows.run.launchers import Access


def topology(
    site: o.SiteOption,
    file: Annotated[
        Path | None,
        Option(help="Check this topology.conf, topology.yaml or saved scontrol output. No tray is asked."),
    ] = None,
    write: Annotated[Path | None, Option(help="Write a correct topology.conf or topology.yaml to a new file.")] = None,
    tree: Annotated[bool, Option("--tree", help="With --write: a tree by unit, in place of blocks.")] = False,
    job: Annotated[str | None, Option(metavar="ID", help="Count the domains that this job spans.")] = None,
    nodes: Annotated[str | None, Option(metavar="RANGE", help="Count the domains that these nodes span.")] = None,
    trust_new_hosts: o.TrustNewHosts = False,
    as_json: o.Json = False,
) -> None:
    """Check Slurm's topology against the NVLink domains, or write a correct one. Exits 1 if something is wrong."""
    import json

    from rackcheck.cli.terminal import say
    from rackcheck.store.settings import load_site
    from rackcheck.workflows.run.launchers import Access
    from rackcheck.workflows.setup import survey

    _check_options(write, tree, job, nodes)
    loaded, access = load_site(site), Access(trust_new_hosts=trust_new_hosts)
    domains = _domains(loaded)
    misplaced = [] if file else survey.misplaced(loaded, access)
    span = None if job is None and nodes is None else _span(loaded, access, domains, job, nodes)
    comparison = _from_file(file, domains) if file else None if write or span else _from_slurm(loaded, access, domains)
    written = write if write and not misplaced else None
    caveats = _write(written, tree, domains) if written else ()
    right = not (misplaced or (comparison and comparison.mismatches) or (span and span.domains > span.fewest))
    simulated = loaded.site.simulator is not None and not file
    if as_json:
        answer = {
            "right": right,
            "simulated": simulated,
            "domains_from": "site" if file else "trays",
            "misplaced": misplaced,
            "topology": asdict(comparison) if comparison else None,
            "span": asdict(span) if span else None,
            "written": {"path": str(written), "notes": caveats} if written else None,
        }
        print(json.dumps(answer, indent=1))
    else:
        lines = _domain_lines(misplaced, asked=not file, simulated=simulated)
        if comparison:
            lines += _comparison_lines(comparison, len(domains))
        if span:
            lines += _span_lines(span)
        if written:
            lines.append(f"Wrote {written}. It lists only the site's trays: add Slurm's other nodes, if there are any.")
            lines += [f"Note: {note}" for note in caveats]
        elif write:
            lines.append(f"{write} was not written, since the domains are in doubt.")
        say("\n".join(lines))
    raise typer.Exit(0 if right else 1)


def _check_options(write: Path | None, tree: bool, job: str | None, nodes: str | None) -> None:
    if job is not None and nodes is not None:
        raise InputError("--job and --nodes each name the nodes to count; give one")
    if tree and not write:
        raise InputError("--tree is the kind of topology to write; add --write topology.conf")
    if write and write.suffix.lower() not in (".conf", ".yaml", ".yml"):
        raise InputError(f"--write: {write}: the name chooses the format; end it in .conf or .yaml")
    if write and (write.exists() or write.is_symlink()):
        raise InputError(f"--write: {write} already exists; move it away, or give a new name")


def _domains(site: "SiteFile") -> "list[Domain]":
    from rackcheck.model.plan import domains_of

    planned = {rack.name for rack in site.site.racks if rack.planned}
    if domains := [domain for domain in domains_of(site.site) if planned.isdisjoint(domain.racks)]:
        return domains
    raise InputError(f"{site.path}: every rack is planned; remove `planned = true` from those that have arrived")


def _ask(site: "SiteFile", argv: tuple[str, ...], access: "Access", fix: str) -> str:
    from rackcheck.tools.text import last_words
    from rackcheck.workflows.setup import survey

    output = survey.ask_slurm(site, argv, access)
    # scontrol exits 0 on some failures, and only says so.
    if output.exit.code != 0 or (not output.stdout.strip() and "error" in output.stderr):
        said = output.exit.note or last_words(output.stderr or output.stdout)
        raise InputError(f"{' '.join(argv)} failed: {said}; {fix}")
    return output.stdout


def _from_file(file: Path, domains: "list[Domain]") -> "Comparison":
    from rackcheck.schedulers.slurm_topology import compare
    from rackcheck.store import files
    from rackcheck.tools.topology import parse

    text = files.read_text(file, files.MAX_SETTINGS_BYTES)
    try:
        return compare(parse(text), domains)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error


def _from_slurm(site: "SiteFile", access: "Access", domains: "list[Domain]") -> "Comparison":
    from rackcheck.schedulers.slurm_topology import compare, default_of
    from rackcheck.tools import topology as tool
    from rackcheck.workflows.setup import survey

    fix = "check that Slurm is up, or give --file"
    topologies = tool.parse(_ask(site, tool.SHOW_ARGV, access, fix))
    listed = survey.ask_slurm(site, tool.SHOW_ALL_ARGV, access)
    every = tool.parse(listed.stdout) if listed.exit.code == 0 else ()
    if len(every) < 2:
        return compare(topologies, domains)
    named = tool.partition_topology(_ask(site, tool.PARTITIONS_ARGV, access, fix), site.site.slurm.partition)
    in_use = next((each for each in every if each.name == named), default_of(every))
    # Nodes can join a block while Slurm runs, so the configuration is not the last word.
    [running] = tool.parse(_ask(site, (*tool.SHOW_ARGV, in_use.name), access, fix))
    running = replace(running, name=in_use.name, default=in_use.default)
    return compare([running if each is in_use else each for each in every], domains, in_use.name)


def _span(site: "SiteFile", access: "Access", domains: "list[Domain]", job: str | None, nodes: str | None) -> "Span":
    from rackcheck.model import hosts
    from rackcheck.schedulers.slurm_topology import span
    from rackcheck.tools import slurm

    if job is None:
        named = hosts.expand(nodes or "")
    else:
        found = slurm.parse_job(_ask(site, slurm.job_argv(job), access, "give the id of a running job, or --nodes"))
        if not (named := found.nodes):
            state = f"is {found.state.lower()} and has no nodes" if found.state else "is not one running job"
            raise InputError(f"--job: {job} {state}; give the id of a running job, or --nodes")
    result = span(named, domains)
    if not result.trays:
        raise InputError(f"{site.path} has no tray among {hosts.fold(named)}; name nodes of racks that have arrived")
    return result


def _write(path: Path, tree: bool, domains: "list[Domain]") -> tuple[str, ...]:
    """Gives what to know of the file, such as the smaller base size that a short rack forces."""
    from rackcheck.schedulers.slurm_topology import compare
    from rackcheck.store import files
    from rackcheck.tools import topology as tool

    correct = tool.tree_for(domains) if tree else tool.blocks_for(domains)
    files.write(path, tool.conf_text(correct) if path.suffix.lower() == ".conf" else tool.yaml_text(correct))
    return compare([correct], domains).notes


def _domain_lines(misplaced: list[str], asked: bool, simulated: bool) -> list[str]:
    mark = " (simulated)" if simulated else ""
    if not asked:
        return ["The domains are as the site lists them: no tray was asked."]
    if not misplaced:
        return [f"Every tray is in the domain that the site lists{mark}."]
    return [f"WRONG: the trays do not confirm the site's domains{mark}.", *(f"  {line}" for line in misplaced)]


def _comparison_lines(comparison: "Comparison", domains: int) -> list[str]:
    kind = "" if comparison.kind == "other" else f"{comparison.kind} "
    subject = f"the {kind}topology" + ("" if comparison.name == "default" else f" {comparison.name!r}")
    if comparison.mismatches:
        lines = [
            f"WRONG: {subject} does not match the site's domains.",
            *(f"  {each.message}" for each in comparison.mismatches),
            "--write topology.conf or --write topology.yaml makes a correct one.",
        ]
    else:
        lines = [f"Right: {subject} matches the site's {counted(domains, 'domain')}."]
    return [*lines, *(f"Note: {note}" for note in comparison.notes)]


def _span_lines(span: "Span") -> list[str]:
    from rackcheck.model import hosts

    shares = ", ".join(f"{count} in {name}" for name, count in span.trays.items())
    return [
        f"{'WRONG' if span.domains > span.fewest else 'Right'}: the trays span {span.domains} "
        f"domain{'s' * (span.domains > 1)} ({shares}); the fewest possible is {span.fewest}.",
        *([f"Note: not trays of the site, and not counted: {hosts.fold(span.others)}."] if span.others else []),
    ]
