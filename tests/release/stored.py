"""What each release left behind, and the views of it that make.py records and the tests compare."""

import gzip
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.release.commands import printed_json
from tests.support.programs import require

TOKEN = "hf_not-a-real-token"
GENERATIONS = ("gb200", "gb300", "rubin")
SIGNED = ("accepted", "retest", "import", "waived")
FINISHED = (*SIGNED, "bringup", "rejected", "night-1", "night-2")
SAMPLES = ("gpu-query", "nvlink-status", "nvlink-errors", "imex", "kernel-log")


@dataclass(frozen=True)
class Release:
    version: str

    @property
    def folder(self):
        return Path(__file__).with_name(self.version)

    @property
    def archive(self):
        return self.folder / "sites.tar.xz"

    @property
    def decided(self):
        return json.loads((self.folder / "decided.json").read_text())

    def unpack(self, folder, *members):
        """Everything, or only the folders and files that `members` names."""
        subprocess.run([require("tar"), "-xf", self.archive, "--no-same-owner", "-C", folder, *members], check=True)
        return folder

    def lines_of(self, name):
        return (self.folder / name).read_text().splitlines()


FIRST, SECOND = RELEASES = Release("0.1.0"), Release("0.2.0")


def save_output(run, folder):
    """One output of each kind, as someone would have saved it without rackcheck."""

    def text(step):
        return gzip.decompress((run / "evidence" / f"{step}.1.out.gz").read_bytes()).decode()

    folder.mkdir()
    for step in SAMPLES:
        lines = text(f"r01/{step}").splitlines(keepends=True)
        own = [line.removeprefix("r01-t01: ") for line in lines if line.startswith("r01-t01: ")]
        (folder / f"r01-t01-{step}.txt").write_text("".join(own))
    for step in ("all_reduce-1", "pair-one-way-1"):
        (folder / f"{step}.log").write_text(text(f"r01/{step}"))


def key_paths(value, path=""):
    """Such as `findings[].status`, for every key at any depth."""
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    inner = {f"{path}.{key}".removeprefix("."): item for key, item in value.items()}
    return {*inner, *(found for own, item in inner.items() for found in key_paths(item, own))}


def json_outputs(hall):
    """What each command that has --json prints for the stored site."""
    site, runs = ("--site", hall / "site.toml"), hall / "runs"
    return {
        "capacity": printed_json("capacity", runs / "rejected"),
        "capacity-model": printed_json("capacity", "--racks", 4, "--unavailable", "2%"),
        "compare": printed_json("compare", runs / "rejected", runs / "waived"),
        "criteria": printed_json("criteria", *site),
        "criteria-compare": printed_json("criteria", "gb200", "--compare", "gb300"),
        "history": printed_json("history", *site),
        "inspect": printed_json("inspect", *sorted((hall / "output").iterdir())),
        "plan": printed_json("plan", *site),
        "plan-summary": printed_json("plan", *site, "--summary"),
        "watch": printed_json("watch", runs / "rejected", code=1),
        "status": printed_json("status", *site),
        "topology": printed_json("topology", *site, "--file", hall / "topology.conf", code=1),
        "topology-span": printed_json("topology", *site, "--nodes", "r01-t01,r02-t01", code=1),
    }


def verdicts(results):
    return {
        "run": results["verdict"],
        "fabric": results["fabric"]["verdict"],
        "racks": {name: rack["verdict"] for name, rack in results["racks"].items()},
        "punch list": sorted(
            f"{item['status']} {item['part']} {item['code']}"
            for item in results["diagnoses"]
            if item["status"] != "warn"
        ),
    }


def stages(status):
    places = {each["name"]: f"{each['stage']} by {each['folder']}" for each in (*status["racks"], *status["fabrics"])}
    return {"site": status["verdict"]} | places


def listed_runs(history):
    return [f"{run['folder']} {run['profile']} {run['verdict']}{' signed' * run['signed']}" for run in history["runs"]]
