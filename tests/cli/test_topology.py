import json
import sys

import pytest

from rackcheck.cli import main
from rackcheck.model.step import Exit, ExitReason, Output
from rackcheck.sim.sites import simulated_site
from rackcheck.workflows.setup import survey

PLANNED = '\n[[racks]]\nname = "r09"\nnodes = "r09-t[01-18]"\nunit = "su1"\nplanned = true\n'
BLOCKS = "BlockName=a Nodes=r01-t[01-18]\nBlockName=b Nodes=r02-t[01-18]\n"
LEAF = "SwitchName=leaf Level=0 LinkSpeed=1 Nodes=r[01-02]-t[01-18]\n"
SEVERAL = """\
- {topology: ib, cluster_default: true, tree: {switches: [{switch: leaf, nodes: "r[01-02]-t[01-18]"}]}}
- {topology: nvl, block: {blocks: [{block: a, nodes: "r01-t[01-18]"}, {block: b}]}}
"""


@pytest.fixture
def topology(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*words, faults=()):
        (tmp_path / "site.toml").write_text(simulated_site(2, faults=faults) + PLANNED)
        monkeypatch.setattr(sys, "argv", ["rackcheck", "topology", "--site", "site.toml", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return call


@pytest.fixture
def slurm(monkeypatch):
    """Slurm's answers, by the end of the command."""
    answers = {}

    def ask(site, argv, access):
        found = [text for ending, text in answers.items() if " ".join(argv).endswith(ending)]
        return (
            Output(Exit(ExitReason.EXITED, 0), found[0]) if found else Output(Exit(ExitReason.EXITED, 1), "", "refused")
        )

    monkeypatch.setattr(survey, "ask_slurm", ask)
    return answers


def test_a_right_topology(topology):
    code, said = topology()
    assert code == 0
    assert "(simulated)" in said
    assert "Right: the block topology matches the site's 2 domains" in said


def test_a_tray_in_another_domain_is_wrong_and_nothing_is_written(topology, tmp_path):
    code, said = topology("--write", "topology.conf", faults=["wrong-domain:r02-t07"])
    assert code == 1
    assert "r02-t07" in said
    assert not (tmp_path / "topology.conf").exists()


def test_a_file_is_held_against_the_site_alone(topology, tmp_path):
    (tmp_path / "t.conf").write_text(BLOCKS.replace("r02-t[01-18]", "r02-t[01-17]"))
    code, said = topology("--file", "t.conf", faults=["wrong-domain:r01-t07"])
    assert code == 1
    assert "as the site lists them" in said
    assert "no block holds r02-t18 of domain r02" in said
    assert "r01-t07" not in said


@pytest.mark.parametrize("name", ["topology.conf", "topology.yaml"])
@pytest.mark.parametrize("kind", ["block", "tree"])
def test_a_written_file_passes_and_is_not_overwritten(topology, tmp_path, name, kind):
    assert topology("--write", name, *["--tree"] * (kind == "tree"))[0] == 0
    code, said = topology("--file", name, "--json")
    assert (code, json.loads(said)["right"], json.loads(said)["topology"]["kind"]) == (0, True, kind)
    assert "r09" not in (tmp_path / name).read_text()
    (tmp_path / name).write_text("mine")
    assert topology("--write", name)[0] == 2
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(("partition", "expected"), [("Topology=nvl", 0), ("", 1)])
def test_the_partition_decides_which_topology_counts(topology, slurm, partition, expected):
    slurm |= {"topology": LEAF, "topoconf": SEVERAL, "topology ib": LEAF, "topology nvl": BLOCKS}
    slurm["partition"] = f"PartitionName=batch Default=YES {partition}\n"
    code, said = topology()
    assert code == expected
    assert "The default topology, ib, is a tree" in said


@pytest.mark.parametrize(
    ("nodes", "expected", "said"),
    [
        ("r01-t[01-18]", 0, "span 1 domain (18 in r01); the fewest possible is 1"),
        ("r01-t[01-09],r02-t01", 1, "span 2 domains (9 in r01, 1 in r02); the fewest possible is 1"),
    ],
)
def test_span_of_nodes_and_of_a_job(topology, slurm, nodes, expected, said):
    slurm["--jobs=7 --format=%T|%N|%L"] = f"RUNNING|{nodes}|9:59\n"
    for code, printed in (topology("--nodes", nodes), topology("--job", "7")):
        assert code == expected
        assert said in printed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "scontrol show topology failed: refused"),
        (["--job", "7"], "7 is pending and has no nodes"),
        (["--job", "8"], "give the id of a running job"),
        (["--nodes", "cpu1"], "no tray among cpu1"),
        (["--job", "7", "--nodes", "r01-t01"], "give one"),
        (["--tree"], "add --write"),
        (["--write", "topology.txt"], "end it in .conf or .yaml"),
        (["--file", "site.toml"], "site.toml: line 1: unknown key"),
    ],
)
def test_refusals(topology, slurm, words, said):
    slurm["--jobs=7 --format=%T|%N|%L"] = "PENDING||9:59\n"
    code, printed = topology(*words)
    assert code == 2
    assert said in printed
