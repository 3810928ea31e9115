import pytest

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.plan import Domain
from rackcheck.schedulers.slurm_topology import compare, span
from rackcheck.tools import topology
from rackcheck.tools.topology import parse


def domain(name, unit="su1", trays=18):
    return Domain(name, (name,), hosts.expand(f"{name}-t[01-{trays:02}]"), (), unit)


DOMAINS = [domain("r01"), domain("r02")]
R1, R2 = "r01-t[01-18]", "r02-t[01-18]"
BOTH = f"""\
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: leaf
        nodes: {R1},{R2}
- topology: nvl
  block:
    block_sizes: [18]
    blocks:
      - block: 010
        nodes: {R1}
      - {{block: b2, nodes: "{R2}"}}
      - block: spare
- topology: cpu
  flat: true
"""

CASES = {
    "23.11": (f"BlockName=a BlockIndex=0 Nodes={R1}\nBlockName=b BlockIndex=1 Nodes={R2}\n", []),
    "24.11, with an empty block and an aggregate": (
        f"BlockName=a BlockIndex=0 Nodes={R1} BlockSize=18\nBlockName=b BlockIndex=1 Nodes={R2} BlockSize=18\n"
        "BlockName=pad BlockIndex=2 BlockSize=18\n"
        f"AggregatedBlock=a,b BlockIndex=3 Nodes={R1},{R2} BlockSize=36\n",
        [],
    ),
    "a file as typed": (
        f'# hall A\r\nblockname=a \\\r\n  NODES = "{R1}" # first\r\n\r\nNodes={R2} BlockName=b\r\nBlockSizes=18,36\r\n',
        [],
    ),
    "under a prompt": (f"$ scontrol show topology\nBlockName=a Nodes={R1}\nBlockName=b Nodes={R2}\n", []),
    "a placeholder for a tray": (
        f"BlockName=a Nodes={R1}\nBlockName=b Nodes=r02-t[01-06,08-18],fake01\n",
        [("missing", "r02")],
    ),
    "a rack left out": (f"BlockName=a Nodes={R1}\n", [("missing", "r02")]),
    "half racks": (
        f"BlockName=a Nodes={R1}\nBlockName=b Nodes=r02-t[01-09]\nBlockName=c Nodes=r02-t[10-18]\n",
        [("split", "r02")],
    ),
    "one block": (f"BlockName=a Nodes={R1},{R2}\n", [("mixed", "a")]),
    "off by one": (
        f"BlockName=a Nodes={R1},r02-t01\nBlockName=b Nodes=r02-t[02-18]\n",
        [("split", "r02"), ("mixed", "a")],
    ),
    "twice": (f"BlockName=a Nodes={R1}\nBlockName=b Nodes={R2}\nBlockName=c Nodes={R2}\n", [("listed-twice", "r02")]),
    "GPUs for a size": (
        f"BlockName=a Nodes={R1}\nBlockName=b Nodes={R2}\nBlockSizes=72\n",
        [("block-size", "default")],
    ),
    "a block under the base size": (
        f"BlockName=a Nodes={R1}\nBlockName=b Nodes={R2}\nBlockName=c Nodes=cpu1\nBlockName=pad\nBlockSizes=18\n",
        [("block-size", "c")],
    ),
    "the same, which a newer Slurm is running": (
        f"BlockName=a BlockIndex=0 Nodes={R1} BlockSize=18\nBlockName=b BlockIndex=1 Nodes={R2} BlockSize=18\n"
        "BlockName=c BlockIndex=2 Nodes=cpu1 BlockSize=18\n",
        [],
    ),
    "a running tree": (
        f"SwitchName=a Level=0 LinkSpeed=1 Nodes={R1}\nSwitchName=b Level=0 LinkSpeed=1 Nodes={R2}\n"
        f"SwitchName=top Level=1 LinkSpeed=1 Nodes={R1},{R2} Switches=a,b\n",
        [],
    ),
    "a leaf for each rail": (
        f"SwitchName=a0 Nodes={R1}\nSwitchName=a1 Nodes={R1}\nSwitchName=b Nodes={R2}\n"
        "SwitchName=top Switches=a[0-1],b\n",
        [],
    ),
    "halves under the domain's own switch": (
        "SwitchName=a0 Nodes=r01-t[01-09]\nSwitchName=a1 Nodes=r01-t[10-18]\nSwitchName=a Switches=a[0-1]\n"
        f"SwitchName=b Nodes={R2}\nSwitchName=top Switches=a,b\n",
        [],
    ),
    "halves under the spine": (
        "SwitchName=a0 Nodes=r01-t[01-09]\nSwitchName=a1 Nodes=r01-t[10-18]\n"
        f"SwitchName=b Nodes={R2}\nSwitchName=top Switches=a[0-1],b\n",
        [("split", "r01")],
    ),
    "one leaf": (f"SwitchName=a Nodes={R1},{R2}\n", [("mixed", "a")]),
    "nothing": ("", [("no-topology", "default")]),
    "rings": (f"RingName=a RingIndex=0 Nodes={R1}\n", [("no-topology", "default")]),
    "yaml": (BOTH, []),
}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_topology_against_domains(text, expected):
    assert [(each.code, each.where) for each in compare(parse(text), DOMAINS).mismatches] == expected


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (BOTH, "The default topology, fabric, is a tree. The block topology nvl applies only"),
        (f"BlockName=a Nodes={R1},fake01\nBlockName=b Nodes={R2}\nBlockName=c Nodes=cpu1", "placeholders: fake01."),
        (f"SwitchName=a Nodes={R1}\nSwitchName=b Nodes={R2}\n", "No switch is above all the trays"),
        (f"BlockName=a Nodes={R1}\nBlockName=b Nodes={R2}\nBlockSizes=9\n", "The base block size is 9"),
    ],
)
def test_notes(text, note):
    [said] = compare(parse(text), DOMAINS).notes
    assert note in said


def test_the_topology_in_use_is_the_one_judged():
    assert [each.code for each in compare(parse(BOTH), DOMAINS, in_use="fabric").mismatches] == ["mixed"]


def test_yaml_names_stay_text():
    assert [block.name for block in parse(BOTH)[1].groups] == ["010", "b2", "spare"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("BlockName=a Nodes=n[1-999999999]", "line 1: .* names more than"),
        ("\nBlokName=a Nodes=n1", "line 2: unknown key 'BlokName'"),
        ("Include more.conf", "Include is not followed"),
        ("BlockName=a\nSwitchName=b", "mixes block and tree"),
        ("BlockName=a\nBlockName=a", "defined twice"),
        ("BlockSizes=many", "whole numbers"),
        ("SwitchName=a Switches=b", "child b, which is not defined"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "below itself"),
        ("- topology: [a", "not valid YAML"),
        ("topology: a", "- topology: NAME"),
        ("- topology: a\n  block:\n    blocks: [{block: b, nodes: [n1]}]", "nodes: write it as one value"),
    ],
)
def test_refusals(text, said):
    with pytest.raises(InputError, match=said):
        parse(text)


@pytest.mark.parametrize("text_of", [topology.conf_text, topology.yaml_text])
@pytest.mark.parametrize("make", [topology.blocks_for, topology.tree_for])
def test_what_is_written_reads_back_right(make, text_of):
    domains = [domain("r01"), domain("root", "su2", trays=17), domain("r03")]
    [read] = parse(text_of(make(domains)))
    assert (read.groups, compare([read], domains).mismatches) == (make(domains).groups, ())


def test_the_blocks_of_a_unit_are_neighbours():
    text = topology.conf_text(topology.blocks_for([domain("r01"), domain("r02", "su2"), domain("r03")]))
    assert text.splitlines()[2:] == [
        f"BlockName=r01 Nodes={R1}",
        "BlockName=r03 Nodes=r03-t[01-18]",
        f"BlockName=r02 Nodes={R2}",
        "BlockSizes=18",
    ]


@pytest.mark.parametrize(("partition", "expected"), [(None, None), ("gpu", "nvl"), ("other", None)])
def test_a_partitions_topology(partition, expected):
    text = "PartitionName=cpu Default=YES QoS=N/A\nPartitionName=gpu Default=NO Topology=nvl State=UP\n"
    assert topology.partition_topology(text, partition) == expected


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [(R1, (1, 1, ())), ("r01-t[01-09],r02-t[01-09]", (2, 1, ())), (f"{R1},r02-t01,cpu1", (2, 2, ("cpu1",)))],
)
def test_span(nodes, expected):
    found = span(hosts.expand(nodes), [domain("r00", trays=2), *DOMAINS])
    assert (found.domains, found.fewest, found.others) == expected
