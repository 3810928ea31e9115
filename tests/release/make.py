"""Stores what this release leaves with its users, in a folder that is named after its version.

    python -m tests.release.make

Run it once, at the commit that is released. The files stand for what users hold, so never make them again to get a
test to pass. The archive has:

    allowed_signers          public keys; the private ones are thrown away
    hall/                    a pinned, simulated GB300 site of two small racks, with its runs and its certificate
    ethernet/                a Rubin site with one signed acceptance, for the parsers that InfiniBand does not use
    shipped/                 a site pinned to each generation's shipped criteria
    equipped/                a certified site with BMCs, its own check, [env], two signers, an attachment and pruning
    no-pytorch/              a site whose trays lack PyTorch

The archive of 0.1.0 has only the first four. That of 0.2.0 also has first-edition/, a site that says `edition = 1`.
"""

import getpass
import gzip
import itertools
import json
import os
import re
import shutil
import signal
import socket
import sys
import tarfile
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import tomlkit

import rackcheck as api
from tests.release import stored
from tests.release.commands import command_names, flags_of, rackcheck, results_of, set_simulator, sign
from tests.support.sshd import make_key, public_key

# A run records where its site file was, so the sites are made under a path that says nothing of this machine.
ROOT = Path("/tmp/site")
SITES, KEYS = ROOT / "sites", ROOT / "keys"
RELEASE = stored.Release(api.__version__)
ROLES = {"engineer": "ed25519", "customer": "ecdsa"}
SLOW_PARTS = {"r01": "rack-slow:r01:0.12", "r02-t02/nic1": "nic-slow:r02-t02/nic1:0.08"}


class Killed(BaseException):
    """Ends a run as kill -9 would, with no results."""


def write_site(path, generation, trays, bmcs=False, **keys):
    racks = [
        {"name": name, "nodes": f"{name}-t[01-{trays:02}]", "switches": f"{name}-sw[1-9]", "unit": "su1"}
        for name in ("r01", "r02")
    ]
    for rack in racks if bmcs else ():
        name = rack["name"]
        rack.update(bmcs=f"{name}-bmc[01-{trays:02}]", switch_bmcs=f"{name}-swbmc[1-9]", power_shelves=f"{name}-ps1")
    simulator = {"seed": 7, "noise": 0.002, "soak_hours": 0.1}
    path.parent.mkdir(parents=True, exist_ok=True)
    site = {"name": path.parent.name, "generation": generation, **keys, "simulator": simulator, "racks": racks}
    path.write_text(tomlkit.dumps(site))
    rackcheck("criteria", "--site", path, "--pin")
    return path


def write_small_site(folder, generation, trays, **keys):
    folder.mkdir(parents=True)
    criteria = {
        "extends": generation,
        "method": {"repeats": 2, "short_repeats": 1, "confirmations": 2, "baseline_nights": 1},
        "shapes": {"nvl72": {"trays_per_rack": trays, "floors_from_trays": trays}},
    }
    (folder / "criteria.toml").write_text(tomlkit.dumps(criteria))
    return write_site(folder / "site.toml", generation, trays, criteria="criteria.toml", **keys)


def start(site, day, name, *command, code=0, **simulator):
    """Runs a command that makes a run, on that day of November 2026."""
    set_simulator(site, **{"start": datetime(2026, 11, day, 2, tzinfo=UTC), "faults": []} | simulator)
    rackcheck(*command, "--site", site, "--out", site.parent / "runs" / name, code=code)
    return site.parent / "runs" / name


@contextmanager
def after_waits(count, action):
    """Does `action` when the simulator has been waited for that often."""
    from rackcheck.sim.launcher import SimulatedLauncher

    wait, calls = SimulatedLauncher.wait, itertools.count(1)

    def counted(launcher):
        if next(calls) == count:
            action()
        return wait(launcher)

    with mock.patch.object(SimulatedLauncher, "wait", counted):
        yield


def kill():
    raise Killed


def make_hall(hall):
    site, key = write_small_site(hall, "gb300", 3), KEYS / "engineer"
    (hall / "topology.conf").write_text("BlockName=r01 Nodes=r01-t[01-02]\nBlockName=r02 Nodes=r02-t[01-03],r01-t03\n")
    start(site, 2, "bringup", "run", "--profile", "bringup")
    accepted = start(site, 3, "accepted", "run")
    sign(accepted, key, "engineer")

    with after_waits(12, lambda: signal.raise_signal(signal.SIGINT)):
        rejected = start(site, 4, "rejected", "run", code=None, faults=["nvlink-down:r02-t03/gpu2/link11"])
    rackcheck("resume", rejected, code=1)
    assert len(json.loads((rejected / "visits.json").read_text())["visits"]) == 2
    sign(start(site, 5, "retest", "retest", rejected), key, "engineer")

    stored.save_output(accepted, hall / "output")
    sign(start(site, 6, "import", "import", hall / "output", code=None), key, "engineer")

    start(site, 7, "night-1", "run", "--profile", "nightly")
    night = start(site, 8, "night-2", "run", "--profile", "nightly")
    with mock.patch.dict(os.environ, LOGNAME="engineer"):
        rackcheck("history", "--site", site, "--set-baseline", night, "--reason", "New switch firmware")

    waived = start(site, 9, "waived", "run", code=1, faults=list(SLOW_PARTS.values()))
    terms = ("--reason", "To be replaced", "--approver", "customer@example.com", "--expires", "2099-12-31")
    for part in SLOW_PARTS:
        rackcheck("waive", waived, "--part", part, *terms)
    rackcheck("resume", waived)
    for role in ROLES:
        sign(waived, KEYS / role, role)
    rackcheck("status", "--site", site, "--certificate", hall / "certificate")
    sign(hall / "certificate", KEYS / "customer", "customer")

    with after_waits(40, kill), suppress(Killed):
        start(site, 10, "unfinished", "run")
    assert not (hall / "runs" / "unfinished" / "results.json").exists()


def make_equipped(folder):
    check = {
        "name": "inventory.scratch-read",
        "command": ["read-speed"],
        "pattern": "read: (?P<value>[0-9.]+)",
        "at_least": 4,
        "simulated_output": "read: 5",
    }
    site = write_small_site(
        folder,
        "gb300",
        3,
        bmcs=True,
        checks=[check],
        env={"NCCL_IB_TIMEOUT": 22, "HF_TOKEN": stored.TOKEN},
        signoff={"roles": list(ROLES)},
        nightly={"keep_days": 1},
    )
    accepted = start(site, 2, "accepted", "run")
    (folder / "field-diag.txt").write_text("PASS\n")
    rackcheck("attach", accepted, folder / "field-diag.txt", "--about", "The vendor's diagnostic")
    for role in ROLES:
        sign(accepted, KEYS / role, role)
    for number in range(1, 5):
        start(site, 2 + 2 * number, f"night-{number}", "run", "--profile", "nightly")
    assert not (folder / "runs/night-2").exists()
    rackcheck("status", "--site", site, "--certificate", folder / "certificate")
    for role in ROLES:
        sign(folder / "certificate", KEYS / role, role)


def make_certified(site, **simulator):
    sign(start(site, 2, "accepted", "run", **simulator), KEYS / "engineer", "engineer")
    rackcheck("status", "--site", site, "--certificate", site.parent / "certificate")
    sign(site.parent / "certificate", KEYS / "customer", "customer")


def make_sites():
    KEYS.mkdir()
    SITES.mkdir()
    signers = [f"{role}@example.com {public_key(make_key(KEYS / role, kind))}\n" for role, kind in ROLES.items()]
    (SITES / "allowed_signers").write_text("".join(signers))
    make_hall(SITES / "hall")
    ethernet = write_small_site(SITES / "ethernet", "rubin", 2)
    sign(start(ethernet, 2, "accepted", "run"), KEYS / "engineer", "engineer")
    make_equipped(SITES / "equipped")
    make_certified(write_small_site(SITES / "no-pytorch", "gb300", 3), traits=["no-pytorch"])
    for generation in stored.GENERATIONS:
        write_site(SITES / "shipped" / f"{generation}.toml", generation, 18)


def record():
    hall = SITES / "hall"
    outputs, results = stored.json_outputs(hall), {name: results_of(hall / "runs" / name) for name in stored.FINISHED}
    decided = {
        "runs": {name: stored.verdicts(own) for name, own in results.items()},
        "status": stored.stages(outputs["status"]),
        "history": stored.listed_runs(outputs["history"]),
    }
    keys = {name: stored.key_paths(output) for name, output in outputs.items()}
    keys["results.json"] = {path for own in results.values() for path in stored.key_paths(own)}
    lists = {
        "names.txt": api.__all__,
        "flags.txt": (" ".join((name, *flags_of(name))) for name in command_names()),
        "json-keys.txt": (f"{name} {path}" for name, paths in keys.items() for path in sorted(paths)),
        "decided.json": [json.dumps(decided, indent=1)],
    }
    for name, lines in lists.items():
        (RELEASE.folder / name).write_text("".join(f"{line}\n" for line in lines))


def refuse_traces():
    """Of this machine, or of a private key."""
    user = getpass.getuser()
    paths = (Path.cwd(), Path.home(), Path(sys.prefix))
    texts = [*(f"{path}/" for path in paths), f'"{user}"', f"{user}@", "PRIVATE KEY"]
    traces = re.compile("|".join((*map(re.escape, texts), rf"\b{re.escape(socket.gethostname())}\b")).encode())
    for path in (path for path in SITES.rglob("*") if not path.is_dir()):
        assert not path.is_symlink(), path
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if trace := traces.search(content):
            raise SystemExit(f"{path} holds {trace[0].decode()}")


def pack():
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    # Files of one name are alike from run to run, and pack best side by side.
    paths = sorted((path for path in SITES.rglob("*") if path.is_file()), key=lambda path: (path.name[::-1], path))
    with tarfile.open(RELEASE.archive, "w:xz", preset=9) as archive:
        for path in paths:
            archive.add(path, path.relative_to(SITES), filter=anonymous)


def main():
    if RELEASE.folder.exists() or ROOT.exists():
        raise SystemExit(f"neither {RELEASE.folder} nor {ROOT} may exist yet")
    ROOT.mkdir()
    try:
        make_sites()
        refuse_traces()
        RELEASE.folder.mkdir()
        record()
        pack()
    finally:
        shutil.rmtree(ROOT)
    print(f"{RELEASE.archive}: {RELEASE.archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
