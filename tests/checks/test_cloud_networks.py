"""RoCE and EFA, on the simulator."""

from pathlib import Path

import pytest
import tomlkit

from rackcheck.engine.planner import foresee
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Status
from rackcheck.networks import network_of
from rackcheck.networks.interface import WrongTransport
from rackcheck.store.settings import load_site
from rackcheck.tools import nccl_log
from rackcheck.tools.nccl_debug import Debug
from tests.support.cli import FIXTURES
from tests.support.simulation import punch_list, small_plan, small_run, small_site

AWS = {"generation": "gb200", "fabric": {"nic_profile": "aws"}}
ORACLE = {"fabric": {"nic_profile": "oracle"}}
NETWORK = {"phases": ["links", "scale-out"], "profile": "quick"}


def untested(results):
    return {gap.what: gap.reason for gap in results.not_tested}


def test_a_tenant_on_efa_is_accepted_and_told_what_was_not_tested():
    racks = [{"name": rack["name"], "nodes": rack["nodes"]} for rack in small_site(2)["racks"]]
    results = small_run(2, racks=racks, switch_access=False, **AWS)
    assert (results.verdict, results.diagnoses) == ("accepted", ())
    assert untested(results)["the rails' link rates, bit error rates and optics"] == "EFA has no view of them"
    assert {"the rails' cables and leaves", "the switch trays", "leak sensors"} <= untested(results).keys()
    assert "links.bandwidth" in results.provisional
    [split] = (finding for finding in results.findings if finding.check == "scale-out.rail-split")
    assert {"libfabric's provider is efa, with 4 NICs a tray", "NIC byte counters: all 32 NICs sent"} <= {*split.proofs}
    assert not any(word in step.launched for step in results.steps for word in ("mlxlink", "lldpctl", "nv show"))


@pytest.mark.parametrize(
    ("generation", "profile", "reads_ber"),
    [
        ("gb200", "aws-8", False),
        ("gb200", "google-a4x", False),
        ("gb300", "oracle", True),
        ("gb300", "google-a4x-max", True),
    ],
)
def test_each_cloud_profile_passes_healthy_racks(generation, profile, reads_ber):
    results = small_run(2, generation=generation, fabric={"nic_profile": profile}, **NETWORK)
    assert (results.verdict, results.diagnoses) == ("passed", ())
    assert any(finding.check == "links.physical" for finding in results.findings) == reads_ber
    assert any("bit error rates" in what for what in untested(results)) != reads_ber


@pytest.mark.parametrize(
    ("fault", "cause"), [("nic-ber", "nic-ber"), ("nic-down", "nic-down"), ("nic-half-rate", "nic-slow")]
)
def test_a_faulty_efa_is_named(fault, cause):
    results = small_run(1, f"{fault}:r01-t02/nic1", phases=["links"], **AWS)
    assert punch_list(results) == [("r01-t02/nic1", cause)]


@pytest.mark.parametrize("site", [AWS, ORACLE], ids=["efa", "roce"])
def test_retries_warn(site):
    results = small_run(1, "nic-retries:r01-t02/nic1", phases=["links"], **site)
    assert [(each.part, each.code, each.status) for each in results.diagnoses] == [
        ("r01-t02/nic1", "nic-retries", Status.WARN)
    ]


def test_roce_gives_perftest_and_nccl_its_gid_and_class_and_the_site_has_the_last_word():
    plan = small_plan(2, fabric={"nic_profile": "oracle", "gid_index": 0}, env={"NCCL_IB_TC": "106"}, **NETWORK)
    commands = {step.purpose: step.command for step, _ in foresee(plan)}
    assert {"--gid-index=0", "--tclass=41"} <= set(commands["links.bandwidth"].argv)
    assert commands["scale-out.alltoall"].env.items() >= {"NCCL_IB_GID_INDEX": "0", "NCCL_IB_TC": "106"}.items()


@pytest.mark.parametrize(
    ("selected", "via", "cause"),
    [
        ("provider is tcp;ofi_rxm, fabric is 10.0.0.0/16 (found 1 nics)", "Libfabric", "socket-fallback"),
        ("provider is efa, fabric is efa-direct (found 3 nics)", "Libfabric", "rdma-missing"),
        ("Provider is efa", "IB", "wrong-path"),
    ],
)
def test_a_job_that_did_not_take_every_efa_proves_nothing(selected, via, cause):
    plan, debug = small_plan(1, **AWS), Debug()
    debug.read(f"a:1:1 [0] NCCL INFO NET/OFI Selected {selected}")
    debug.read(f"a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 4[0] [send] via NET/{via}/0/GDRDMA")
    with pytest.raises(WrongTransport) as raised:
        network_of(plan).transport_proofs(plan, debug)
    assert raised.value.cause == cause


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"fabric": {"gid_index": 3}}, "are for RoCE"),
        ({"switch_access": False}, "r01 lists `switches`"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        load_site(Path("site.toml"), tomlkit.dumps(small_site(1, **keys)))


@pytest.mark.parametrize("odd", range(4))
def test_one_rank_that_finds_fewer_efa_devices_is_seen_among_lines_that_differ_only_in_digits(odd):
    line = "r01-t0{}:7:7 [0] NCCL INFO NET/OFI Selected provider is efa, fabric is efa-direct (found {} nics)\n"
    text = "".join(line.format(tray + 1, 3 if tray == odd else 4) for tray in range(4))
    [run] = nccl_log.parse_text(text + (FIXTURES / "output/nccl.log").read_text()).runs
    assert run.debug.providers == {("efa", 3), ("efa", 4)}


def test_the_reader_drops_no_debug_line_that_tells_anything():
    said = [
        *(f"Channel 00/0 : 0[0] -> 1[1] [send] via {way}" for way in ("NET/IBext/0", "NET/IB/0", "P2P/MNNVL", "SHM")),
        *["Channel 01/0 : 0[0] -> 1[1] [send] via NET/Socket/0"] * 2,
        "comm 0x1 rank 0 nRanks 72 nNodes 1 localRanks 72 localRank 0 MNNVL 1",
        "MNNVL busId 0x801000 fabric UUID 1a.2b cliqueId 0x7ffe state 3 healthMask 0xaa",
        "NCCL_ALGO set by environment to Ring.",
        "NCCL version 2.28.3+cuda13.0",
        "32 coll channels, 32 collnet channels, 24 nvls channels",
        "Trees [0] 1/-1/-1->0->-1",
    ]
    lines = [f"host{number}:7:7 [0] NCCL INFO {words}" for number, words in enumerate(said)]
    one_by_one = Debug()
    for line in lines:
        one_by_one.read(line)
    [run] = nccl_log.parse_text("\n".join((*lines, "# nThread 1 nGpus 1", ""))).runs
    assert run.debug == one_by_one
