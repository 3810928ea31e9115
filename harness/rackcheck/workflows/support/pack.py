"""Copies a run with stand-ins for the site's names, judges the copy, and packs it. Nothing is sent anywhere."""

import getpass
import json
import os
import socket
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from rackcheck.model.errors import InputError
from rackcheck.model.results import Results
from rackcheck.model.site import FABRIC, PASSWORD_VARIABLE, Site
from rackcheck.model.step import Outcome, Output, Record
from rackcheck.model.variables import is_tuning
from rackcheck.store import files
from rackcheck.store.run_folder import RunFolder
from rackcheck.tools import lldp
from rackcheck.workflows import results as run_results
from rackcheck.workflows.support.stand_ins import StandIns

_FOLDER = "run"
_COPIED = ("plan.json", "earlier.json", "waivers.json", "visits.json")
_LEFT_OUT = {
    "runs": True,
    "pins": True,
    "outputs": True,
    "slurm": {"srun_args", "salloc_args", "container_mounts"},
    "kubernetes": {"pod", "container", "context"},
    "nightly": {"junit", "prometheus", "webhook_variable"},
}
"""Keys of the site file that judge nothing, and in which a site may have written anything."""


@dataclass(frozen=True)
class Packed:
    kept: tuple[str, ...]
    """The names that could not be replaced: they are too short, or the tools print the same word."""
    scores_alike: bool


def write_pack(path: Path, out: Path) -> Packed:
    folder = RunFolder.open(path)
    if out.exists():
        raise InputError(f"{out}: it already exists; give --out a new file")
    results = run_results.judge_folder(folder)
    stand_ins = _stand_ins_for(folder, results)
    with tempfile.TemporaryDirectory() as scratch:
        for attempt, keeping in enumerate(_words_to_keep(stand_ins.plain_words)):
            stand_ins.ready(keeping)
            copy = Path(scratch, str(attempt))
            if is_alike := _copies_alike(folder, copy, stand_ins, results):
                break
        else:
            # No name was the cause, so none is kept.
            stand_ins.ready(keeping := [])
            _copies_alike(folder, copy := Path(scratch, "last"), stand_ins, results)
        archive = Path(scratch, "pack.tar.gz")
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            tar.add(copy, _FOLDER, filter=_without_its_owner)
        files.write(out, archive.read_bytes(), source=folder.path / "site.toml")
    return Packed(tuple(sorted({*stand_ins.kept, *keeping})), is_alike)


def _words_to_keep(plain_words: list[str]) -> Iterator[list[str]]:
    """As few as will do."""
    yield []
    yield from ([word] for word in plain_words)
    yield from [plain_words] if len(plain_words) > 1 else ()


def _without_its_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def _copies_alike(folder: RunFolder, path: Path, stand_ins: StandIns, results: Results) -> bool:
    def outcome(own: Results) -> Counter[object]:
        return Counter((each.check, each.status, each.cause, each.value) for each in own.findings)

    with suppress(InputError, LookupError):
        _copy(folder, path, stand_ins)
        return outcome(run_results.conclude(RunFolder(path))) == outcome(results)
    return False


def _chain(folder: RunFolder | None) -> Iterator[RunFolder]:
    while folder:
        yield folder
        folder = folder.parent


def _stand_ins_for(folder: RunFolder, results: Results) -> StandIns:
    stand_ins = StandIns()
    for each in _chain(folder):
        _name_the_site(stand_ins, each.site())
        plan = each.plan()
        stand_ins.serials(part.serial for part in (*results.assets, *plan.earlier.parts))
        stand_ins.serials(module.serial for module in results.transceivers)
        stand_ins.serials(
            serial for failure in plan.earlier.failures for serial in failure.serials if "-" not in serial
        )
        stand_ins.secrets(text for waiver in plan.waivers for text in (waiver.reason, waiver.approver))
        others = {node for cable in plan.scope.cabling for node in (cable.a_node, cable.z_node)}
        for record in each.records():
            for output in each.outputs(record).values():
                stand_ins.learn(f"{output.stdout}\n{output.stderr}")
                if record.step.ref.name.startswith("lldp"):
                    others.update(neighbour.system for neighbour in lldp.parse(output.stdout).neighbours)
        for number, name in enumerate(sorted(others), 1):
            stand_ins.host(name, f"switch{number:04}")
    stand_ins.names("user", [getpass.getuser()])
    stand_ins.host(socket.gethostname(), "login")
    return stand_ins


def _name_the_site(stand_ins: StandIns, site: Site) -> None:
    """Numbers are given in sorted order, so that whatever was sorted by name stays so."""
    for number, rack in enumerate(sorted(site.racks, key=lambda rack: rack.name), 1):
        own = f"rack{number:03}"
        stand_ins.name(rack.name, own)
        for kind, names in (("tray", rack.trays), ("switch", rack.switch_trays), ("shelf", rack.shelves)):
            for index, host in enumerate(names, 1):
                stand_ins.host(host, f"{own}-{kind}{index:02}")
        for index, controller in enumerate(rack.controllers.values(), 1):
            stand_ins.host(controller.address, f"{own}-bmc{index:02}")
        stand_ins.serials(rack.serials.values())
    slurm, bmc, kubernetes = site.slurm, site.bmc, site.kubernetes
    stand_ins.names("unit", (rack.unit for rack in site.racks if rack.unit != FABRIC))
    stand_ins.names("domain", (rack.domain for rack in site.racks))
    stand_ins.names("user", (site.ssh.user, site.ssh.switch_user, bmc.user, bmc.switch_user, bmc.shelf_user))
    stand_ins.names("name", (slurm.partition, slurm.account, slurm.reservation, slurm.qos, site.nightly.reservation))
    stand_ins.names("name", (kubernetes.namespace, kubernetes.context) if kubernetes else ())
    stand_ins.host(slurm.login_node or "login", "login")
    if site.name.isalnum():
        stand_ins.name(site.name, "site")
    else:
        stand_ins.secrets([site.name])
    variables = (*site.pass_env, PASSWORD_VARIABLE, bmc.password_variable, bmc.switch_password_variable)
    stand_ins.secrets(os.environ.get(name or "", "") for name in (*variables, bmc.shelf_password_variable))
    stand_ins.secrets(site.private_env.values())
    stand_ins.secrets((*site.skip.values(), site.risks.unwatched_leaks or ""))
    stand_ins.secrets((slurm.container or "", *slurm.containers.values(), kubernetes.image if kubernetes else ""))
    stand_ins.secrets(word for table in site.checks for word in table.command[1:] if len(word) > 7)
    stand_ins.secrets(word for word in site.tools.burn[1:] if len(word) > 7)


def _copy(folder: RunFolder, path: Path, stand_ins: StandIns) -> None:
    site, copy = folder.site(), RunFolder(path)
    copy.is_durable = False
    tables = site.model_dump(mode="json", exclude=_LEFT_OUT, exclude_defaults=True, exclude_none=True)  # type: ignore[arg-type]
    tables |= {"env": site.tuning, "tools": tables.get("tools", {})}
    tables["tools"] |= tables["tools"].pop("others", {})
    files.write(path / "site.toml", tomlkit.dumps(stand_ins.data(tables) | {"name": "site"}), durable=False)
    criteria = tomlkit.parse(files.read_text(folder.path / "criteria.toml")).unwrap()
    for limit in criteria.get("limits", {}).values():
        limit["source"] = "REMOVED" if limit.get("basis") == "contract" else stand_ins.text(limit.get("source", ""))
    files.write(path / "criteria.toml", tomlkit.dumps(criteria), durable=False)
    for name in (name for name in _COPIED if (folder.path / name).exists()):
        stored: dict[str, Any] = json.loads((folder.path / name).read_bytes())
        stored = {key: value for key, value in stored.items() if key not in ("site_file", "page_suffix", "first_name")}
        files.write(path / name, json.dumps(stand_ins.data(stored)), durable=False)
    for record in folder.records():
        _copy_step(folder, record, copy, stand_ins)
    if folder.parent:
        _copy(folder.parent, path / "parent", stand_ins)


def _copy_step(folder: RunFolder, record: Record, copy: RunFolder, stand_ins: StandIns) -> None:
    """The line that launched it is left out: it may hold any of the site's own arguments."""
    command = record.step.command
    command = replace(command, env={name: value for name, value in command.env.items() if is_tuning(name)})
    stored = json.loads(files.to_json(replace(record, step=replace(record.step, command=command), launched="")))
    own = files.from_json(json.dumps(stand_ins.data(stored)).encode(), Record)
    outputs = {
        host: Output(end, stand_ins.text(output.stdout), stand_ins.text(output.stderr))
        for (host, end), output in zip(own.exits.items(), folder.outputs(record).values(), strict=True)
    }
    copy.record(Outcome(own.step, "", own.started, own.ended, outputs), own.visit, own.origin)
