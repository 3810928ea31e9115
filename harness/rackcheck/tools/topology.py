"""Slurm's topology: `scontrol show topology`, topology.conf and topology.yaml, read and written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import yaml

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.plan import Domain, by_unit
from rackcheck.tools.text import clean

SHOW_ARGV = ("scontrol", "show", "topology")
"""From Slurm 25.05, which can have several, it shows only the default one."""
SHOW_ALL_ARGV = ("scontrol", "show", "topoconf")
"""Prints topology.yaml. Before 25.05 it is an error."""
PARTITIONS_ARGV = ("scontrol", "--oneliner", "show", "partition")
_HEADING = "# Written by rackcheck topology: one {} for each NVLink domain.\n"
_MAX_LEVELS = 64


class Kind(StrEnum):
    BLOCK = "block"
    TREE = "tree"
    OTHER = "other"
    """Flat, ring or torus: none of them can describe a domain."""


@dataclass(frozen=True, slots=True)
class Group:
    """A block, or a switch with every node below it."""

    name: str
    nodes: tuple[str, ...]
    children: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Topology:
    kind: Kind
    groups: tuple[Group, ...] = ()
    base_size: int | None = None
    """The nodes that Slurm plans for in a block, whatever number it lists."""
    name: str = "default"
    default: bool = True
    running: bool = False
    """Its blocks were printed by scontrol, so Slurm has accepted them."""


def parse(text: str) -> tuple[Topology, ...]:
    """Any of the three forms."""
    text = clean(text)
    return _parse_yaml(text) if re.search(r"^[^#=\n]*\btopology\"?\s*:", text, re.M) else (_parse_lines(text),)


def _parse_lines(text: str) -> Topology:
    """Reads `BlockName=b1 BlockIndex=0 Nodes=r01-t[01-18] BlockSize=18` and `SwitchName=s0 Switches=s[1-2]`."""
    groups: dict[Kind, list[Group]] = {}
    base_size, continued = None, ""
    for number, raw in enumerate(text.split("\n"), 1):
        line = continued + raw.partition("#")[0].rstrip()
        if continued := line[:-1] if line.endswith("\\") else "":
            continue
        pairs = re.findall(r'(?<!\w)(\w+)\s*=\s*("[^"]*"|\S*)', re.sub(r"=\s+(?=\w+=)", '="" ', line))
        keys = {key.lower(): value.strip('"') for key, value in pairs}
        try:
            if re.match(r"\s*include\s", line, re.I):
                raise InputError("Include is not followed; join the files, or check the running Slurm")
            if "blockname" in keys:
                groups.setdefault(Kind.BLOCK, []).append(Group(keys["blockname"], _expand(keys.get("nodes"))))
            elif "switchname" in keys:
                switch = Group(keys["switchname"], _expand(keys.get("nodes")), _expand(keys.get("switches")))
                groups.setdefault(Kind.TREE, []).append(switch)
            elif "aggregatedblock" in keys:
                continue
            elif keys.keys() & {"ringname", "torusname"}:
                groups.setdefault(Kind.OTHER, [])
            elif keys and "blocksizes" not in keys:
                raise InputError(f"unknown key {pairs[0][0]!r}; start it with BlockName, BlockSizes or SwitchName")
            if sizes := keys.get("blocksizes") or keys.get("blocksize"):
                base_size = _base_size(sizes.split(","))
        except InputError as error:
            raise InputError(f"line {number}: {error}") from error
    if len(groups) > 1:
        raise InputError(f"it mixes {' and '.join(groups)} lines; keep those of the TopologyPlugin in slurm.conf")
    kind = next(iter(groups), Kind.OTHER)
    return Topology(kind, _with_nodes_below(groups.get(kind, [])), base_size, running="BlockIndex=" in text)


def _parse_yaml(text: str) -> tuple[Topology, ...]:
    """Reads `- {topology: nvl, cluster_default: true, block: {blocks: [{block: b1, nodes: "r01-t[01-18]"}]}}`."""
    try:
        # Every value stays text, so that a block named 010 is not read as 8.
        return tuple(map(_from_yaml, _mappings(yaml.load(text, yaml.BaseLoader), "topology")))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from error


def _from_yaml(entry: dict[str, Any]) -> Topology:
    name, default = entry["topology"], _scalar(entry, "cluster_default").lower() in ("true", "yes", "y", "t", "on", "1")
    block, tree = entry.get("block"), entry.get("tree")
    if isinstance(block, dict) and block.get("blocks"):
        blocks = [Group(each["block"], _expand(_scalar(each, "nodes"))) for each in _mappings(block["blocks"], "block")]
        sizes = block.get("block_sizes")
        base_size = _base_size(sizes if isinstance(sizes, list) else [sizes]) if sizes else None
        return Topology(Kind.BLOCK, _with_nodes_below(blocks), base_size, name, default)
    if isinstance(tree, dict) and tree.get("switches"):
        switches = [
            Group(each["switch"], _expand(_scalar(each, "nodes")), _expand(_scalar(each, "children")))
            for each in _mappings(tree["switches"], "switch")
        ]
        return Topology(Kind.TREE, _with_nodes_below(switches), None, name, default)
    return Topology(Kind.OTHER, name=name, default=default)


def _mappings(value: object, key: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(each, dict) and _scalar(each, key) for each in value):
        raise InputError(f"write each {key} as an entry of a list that starts `- {key}: NAME`")
    return value


def _scalar(mapping: dict[str, Any], key: str) -> str:
    value = mapping.get(key, "")
    if not isinstance(value, str):
        raise InputError(f"{key}: write it as one value, not a list or a table")
    return "" if value in ("null", "~") else value


def _expand(ranges: str | None) -> tuple[str, ...]:
    return hosts.expand(ranges) if ranges and ranges != "(null)" else ()


def _base_size(sizes: Sequence[object]) -> int:
    if not all(isinstance(size, str) and re.fullmatch(r"\d{1,9}", size) for size in sizes):
        raise InputError("block sizes are whole numbers, such as 18 or 18,36")
    return int(str(sizes[0]))


def _with_nodes_below(groups: Sequence[Group]) -> tuple[Group, ...]:
    """A file lists nodes under leaf switches only, where scontrol repeats them at each level."""
    named: dict[str, Group] = {}
    for group in groups:
        if named.setdefault(group.name, group) is not group:
            raise InputError(f"{group.name} is defined twice; give each block or switch one entry")
    below: dict[str, tuple[str, ...]] = {}

    def nodes(group: Group, level: int) -> tuple[str, ...]:
        if unknown := [child for child in group.children if child not in named]:
            raise InputError(f"switch {group.name} has the child {unknown[0]}, which is not defined; add it")
        if level > _MAX_LEVELS:
            raise InputError(f"switch {group.name} is below itself; take it out of its descendants' children")
        if group.name not in below:
            inherited = (node for child in group.children for node in nodes(named[child], level + 1))
            below[group.name] = tuple(dict.fromkeys((*group.nodes, *inherited)))
        return below[group.name]

    return tuple(Group(group.name, nodes(group, 0), group.children) for group in groups)


def partition_topology(text: str, partition: str | None) -> str | None:
    """Reads `PartitionName=batch Default=YES Topology=nvl`: the topology that it, or the default partition, names."""
    for line in text.splitlines():
        keys = dict(word.partition("=")[::2] for word in line.split())
        if keys.get("PartitionName") == partition if partition else keys.get("Default") == "YES":
            return keys.get("Topology")
    return None


def blocks_for(domains: Sequence[Domain]) -> Topology:
    """Slurm joins neighbouring blocks into larger ones, so those of a unit are listed together."""
    blocks = tuple(Group(domain.name, domain.trays) for own in by_unit(domains).values() for domain in own)
    # slurmctld 24.11 does not start if a block has fewer nodes than the base size.
    return Topology(Kind.BLOCK, blocks, min(len(domain.trays) for domain in domains), "nvlink")


def tree_for(domains: Sequence[Domain]) -> Topology:
    """A leaf for each domain, a switch for each unit, and one above the units so that a job can span them."""
    units = by_unit(domains)
    switches = [Group(domain.name, domain.trays) for domain in domains]
    switches += [Group(unit, (), tuple(domain.name for domain in own)) for unit, own in units.items()]
    root = "root"
    while any(switch.name == root for switch in switches):
        root += "-all"
    if len(units) > 1:
        switches.append(Group(root, (), tuple(units)))
    return Topology(Kind.TREE, _with_nodes_below(switches), name="nvlink")


def conf_text(topology: Topology) -> str:
    if topology.kind is Kind.BLOCK:
        lines = [f"BlockName={block.name} Nodes={hosts.fold(block.nodes)}" for block in topology.groups]
        lines.append(f"BlockSizes={topology.base_size}")
    else:
        lines = [
            f"SwitchName={switch.name} "
            + (f"Switches={','.join(switch.children)}" if switch.children else f"Nodes={hosts.fold(switch.nodes)}")
            for switch in topology.groups
        ]
    needs = f"# slurm.conf needs TopologyPlugin=topology/{topology.kind}\n"
    return _heading(topology) + needs + "".join(f"{line}\n" for line in lines)


def yaml_text(topology: Topology) -> str:
    body: dict[str, object]
    if topology.kind is Kind.BLOCK:
        blocks = [{"block": block.name, "nodes": hosts.fold(block.nodes)} for block in topology.groups]
        body = {"block_sizes": [topology.base_size], "blocks": blocks}
    else:
        body = {
            "switches": [
                {"switch": switch.name}
                | ({"children": ",".join(switch.children)} if switch.children else {"nodes": hosts.fold(switch.nodes)})
                for switch in topology.groups
            ]
        }
    # Slurm wants the name first.
    entry = {"topology": topology.name, "cluster_default": True, topology.kind.value: body}
    return _heading(topology) + yaml.safe_dump([entry], sort_keys=False, explicit_start=True)


def _heading(topology: Topology) -> str:
    return _HEADING.format("block" if topology.kind is Kind.BLOCK else "leaf switch")
