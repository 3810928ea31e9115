"""`inspect` and `import`, on files as people save them."""

import gzip
import json
import re

import pytest

from rackcheck.model.errors import InputError
from rackcheck.tools.detect import KINDS
from rackcheck.workflows.importing import inspect
from tests.support.cli import FIXTURES, findings_of, open_items, rackcheck, results_of
from tests.support.samples import samples

SITE, LOG = FIXTURES / "sites/slurm.toml", FIXTURES / "output/rack-all-reduce.log"
RACK = ("--nodes", "r01-t[01-18]")


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "colour": lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in text.splitlines()),
    "spaces for tabs": str.expandtabs,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "prompt": lambda text: f"ops@r01-t01:~$ run the tool\n{text}ops@r01-t01:~$ \n",
    "srun": prefixed(" 0: "),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "mpirun 5": prefixed("[prterun-login-4242@1,0]<stdout>: "),
    "clush": prefixed("r01-t01: "),
    "fenced": lambda text: f"It gave:\n```text\n{text}```\n",
    "indented": prefixed("    "),
    "quoted": prefixed("> "),
    "ts": prefixed("Jan 04 02:00:00 "),
    "bracketed time": prefixed("[2027-01-04 02:00:00,123] "),
    "kubectl": prefixed("[pod/launcher-x7/main] 2027-01-04T02:00:00.123456789Z "),
    "time and host": prefixed("02:00:00 r01-t01: "),
    "clush -b": lambda text: f"---------------\nr01-t01\n---------------\n{text}",
}


@pytest.mark.parametrize("kind", [kind.name for kind in KINDS if kind.is_judged])
def test_output_reads_the_same_however_it_was_saved(kind, tmp_path):
    def read(text, name="saved"):
        content = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return inspect(tmp_path / name) | {"file": ""}

    clean = read(samples()[kind])
    assert (clean["kind"], clean["problems"]) == (kind, [])
    assert read(samples()[kind], "saved.gz") == clean
    readings = {name: read(save(samples()[kind])) for name, save in SAVED.items()}
    if kind == "kernel-log":
        # A saved log has no footer, so a missing newline is the only sign that it was cut.
        assert "end it with a newline" in readings["no last newline"]["problems"].pop()["message"]
    assert readings == dict.fromkeys(SAVED, clean)


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        (b"", "empty"),
        ("GPU 0".encode("utf-16"), "UTF-8"),
        (b"====NVSMI LOG====\n", "-q -x"),
        (b'{"nvbandwidth": {}}', "without -j"),
        (b"srun: error: Unable to allocate resources\n", "Unable to allocate"),
        (b"\tGPU0\tGPU1\tCPU Affinity\n", "nvlink --status"),
    ],
)
def test_what_is_not_read_gets_the_reason(content, fix, tmp_path):
    (tmp_path / "file").write_bytes(content)
    [reading] = json.loads(rackcheck("inspect", tmp_path / "file", "--json").stdout)
    assert (reading["kind"], fix in reading["problems"][0]["message"]) == ("unknown", True)


@pytest.mark.parametrize("kind", ["nccl", "nvbandwidth", "nvlink-status", "gpu-query"])
def test_a_launchers_lines_in_between_change_nothing(kind, tmp_path):
    noise = "\nsrun: job 7 has been allocated resources\n[login:42] 17 more processes have sent help message\n"
    (tmp_path / "file").write_text(samples()[kind])
    clean = inspect(tmp_path / "file")
    (tmp_path / "file").write_text(samples()[kind].replace("\n", noise))
    assert inspect(tmp_path / "file") == clean


def test_a_log_is_found_behind_megabytes_of_other_output(tmp_path):
    (tmp_path / "file").write_text("[ 12.000001] mlx5_core: link up\n" * 100_000 + LOG.read_text())
    found = inspect(tmp_path / "file")
    assert found["summary"].pop("not_read") == ["kernel-log"]
    assert found | {"file": ""} == inspect(LOG) | {"file": ""}


def test_a_failed_copy_counts_whichever_rank_reports_it(tmp_path):
    failed = " 3: Invalid value when checking the pattern at 0x7f00\n"
    (tmp_path / "file").write_text(prefixed(" 0: ")(samples()["nvbandwidth"]) + failed)
    assert [problem["code"] for problem in inspect(tmp_path / "file")["problems"]] == ["wrong-values"]


@pytest.mark.parametrize("kind", ["nvlink-status", "kernel-log"])
def test_a_host_that_gave_only_an_error_is_named(kind, tmp_path):
    (tmp_path / "file").write_text(prefixed("r01-t01: ")(samples()[kind]) + "r01-t02: ssh: No route to host\n")
    assert [problem["message"][:8] for problem in inspect(tmp_path / "file")["problems"]] == ["r01-t02:"]


def test_input_past_a_limit_is_refused(tmp_path):
    (tmp_path / "long").write_text("x" * 3 * 2**20)
    with pytest.raises(InputError, match="a line is longer"):
        inspect(tmp_path / "long")
    with (tmp_path / "huge").open("w") as sparse:
        sparse.truncate(65 * 2**30)
    with pytest.raises(InputError, match="larger than the limit"):
        inspect(tmp_path / "huge")


def imported(tmp_path, *arguments, code=3):
    rackcheck("import", *arguments, "--site", SITE, "--out", tmp_path / "run", code=code)
    return results_of(tmp_path / "run")


def test_a_shortened_log_is_placed_by_nodes_and_says_so(tmp_path):
    results = imported(tmp_path, LOG, *RACK)
    [finding] = findings_of(results, check="scale-up.all-reduce", where="r01")
    assert (finding["status"], finding["path"], finding["value"], finding["limit"]) == ("pass", "scale-up", 923, 830)
    assert finding["proofs"][0].startswith("placement declared")
    assert findings_of(results, check="scale-out.rail-split", status="skipped")
    rackcheck("score", tmp_path / "run", code=3)
    assert results_of(tmp_path / "run") == results


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [((), "error", "--nodes"), ((*RACK, "--expect", "scale-out"), "invalid", "its path is scale-up")],
)
def test_a_log_that_proves_less_than_it_should(tmp_path, arguments, status, said):
    results = imported(tmp_path, LOG, *arguments)
    [finding] = [f for f in results["findings"] if f["status"] != "skipped" and f["phase"] == "scale-up"]
    assert (finding["status"], said in finding["message"]) == (status, True)


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        ("r01-t[01-15,18]", "do not fit"),
        ("r02-t[01-18]", "does not hold"),
        ("r[01-02]-t[01-18]", "do not fit"),
        ("r09-t01", "not a tray"),
    ],
)
def test_nodes_that_contradict_the_log_are_refused_and_nothing_is_written(tmp_path, nodes, said):
    assert said in rackcheck("import", LOG, "--nodes", nodes, "--site", SITE, "--out", tmp_path / "run", code=2).stderr
    assert not (tmp_path / "run").exists()


def test_the_collective_is_told_from_its_columns_and_every_run_in_a_file_counts(tmp_path):
    unnamed = re.sub(r"# (Collective|nccl-tests).*\n", "", LOG.read_text())
    (tmp_path / "alltoall.log").write_text(unnamed + unnamed.replace("0 OK", "1 FAILED"))
    results = imported(tmp_path, tmp_path / "alltoall.log", *RACK, code=1)
    assert [f["status"] for f in findings_of(results, check="scale-up.all-reduce", where="r01")] == ["pass", "fail"]


def test_trays_are_placed_by_path_and_by_prefix(tmp_path):
    status = (FIXTURES / "output/r01-t03-nvlink-status.txt").read_text()
    (tmp_path / "logs/r02-t11").mkdir(parents=True)
    (tmp_path / "logs/r02-t11/status.txt").write_text(status)
    (tmp_path / "logs/pdsh.txt").write_text(prefixed("r01-t05: ")(status) + prefixed("R01-T06.example.com: ")(status))
    (tmp_path / "logs/notes.txt").write_text("collected on Monday\n")
    results = imported(tmp_path, tmp_path / "logs", FIXTURES / "output/r01-t03-nvlink-status.txt", code=1)
    assert [part for part, _ in open_items(results)] == [
        f"{tray}/gpu2/link11" for tray in ("r01-t03", "r01-t05", "r01-t06", "r02-t11")
    ]


def test_a_healthy_ibstat_says_why_it_proves_nothing(tmp_path):
    (tmp_path / "r01-t04.txt").write_text(samples()["ibstat"])
    findings = findings_of(imported(tmp_path, tmp_path / "r01-t04.txt"), check="links.state")
    assert {finding["status"] for finding in findings} == {"skipped"}
    assert any("ibstat names no rail" in finding["message"] for finding in findings)


def test_counts_in_a_lone_snapshot_fail(tmp_path):
    (tmp_path / "counters").write_text(
        samples()["nvlink-errors"].replace("Link 4: Symbol Errors: 0", "Link 4: Symbol Errors: 9", 1)
    )
    assert "--nodes" in rackcheck("import", tmp_path / "counters", "--site", SITE, code=2).stderr
    assert open_items(imported(tmp_path, tmp_path / "counters", "--nodes", "r01-t09", code=1)) == [
        ("r01-t09/gpu0/link4", "nvlink-errors"),
        ("r01-t09/gpu2/link11", "nvlink-down"),
    ]


def test_leaves_that_are_missing_or_short_of_uplinks_show_in_a_dump(tmp_path):
    dump = re.sub(r"(?s)switchguid[^\n]*\nSwitch[^\n]*leaf-r01-2.*?\n\n", "", samples()["ibnetdiscover"])
    dump = re.sub(r".*leaf-r01-2.*\n", "", dump).replace("ConnectX Mellanox Technologies", "localhost HCA-1")
    (tmp_path / "dump").write_text(re.sub(r"\[35\].*spine.*\n", "", dump, count=1))
    results = imported(tmp_path, tmp_path / "dump", code=1)
    assert [(item["part"], item["code"]) for item in results["diagnoses"]] == [
        ("r01", "leaf-missing"),
        ("leaf-r01-0", "uplinks"),
    ]


def test_another_tools_output_in_the_same_file_is_named(tmp_path):
    path = tmp_path / "r01-t01.txt"
    path.write_text(samples()["gpu-query"] + samples()["kernel-log"])
    assert inspect(path)["summary"]["not_read"] == ["kernel-log"]
    said = rackcheck("import", path, "--site", SITE, "--out", tmp_path / "run", code=1).stderr
    assert "its kernel-log output is not read" in said
