"""The systemd units, crontab line or scrontab entry that start a site's nightly run."""

import hashlib
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import time
from pathlib import Path

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.site import Site

_CARRIED = ("LD_LIBRARY_PATH", "PYTHONPATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "KUBECONFIG")
"""With PATH: how Slurm is found, and how the tools are, since srun hands its environment to the trays."""
_SYSTEM_PATH = ("/usr/bin", "/bin")
_SECRETS = ".config/rackcheck"
_CRON_COMMAND_BYTES = 998
"""Vixie cron reads a command into 1,000 bytes."""
SPARE_MINUTES = 60
"""The time allowed beyond the nightly budget, for the test under way, the report and the deliveries."""


@dataclass(frozen=True)
class Schedule:
    name: str
    argv: tuple[str, ...]
    environment: dict[str, str]
    at: time
    log: Path
    home: Path

    @property
    def secrets(self) -> Path:
        """A file of NAME='value' lines, read if it is there."""
        return self.home / _SECRETS / f"{self.name}.env"

    def __post_init__(self) -> None:
        for text in (*self.argv, *self.environment.values(), str(self.log), str(self.home)):
            if not text.isprintable():
                raise InputError(f"{text!r} holds a character that no schedule can carry; rename it")


def name_for(site: Site) -> str:
    """The schedule's name: fit for a unit's file name, and different for each site."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "-", site.name).strip("-")[:48]
    digest = "" if plain == site.name else f"-{hashlib.sha256(site.name.encode()).hexdigest()[:8]}"
    return f"rackcheck-nightly-{plain}{digest}{'.simulated' if site.simulator else ''}"


def carried(environment: Mapping[str, str]) -> dict[str, str]:
    """What a nightly run needs of the caller's environment. It names no variable that could hold a secret."""
    folders = [folder for folder in environment.get("PATH", "").split(":") if folder.startswith("/")]
    kept = {name: environment[name] for name in _CARRIED if environment.get(name)}
    if "SLURM_CONF" in kept:
        kept["SLURM_CONF"] = str(Path(kept["SLURM_CONF"]).absolute())
    return {"PATH": ":".join(dict.fromkeys((*folders, *_SYSTEM_PATH))), **kept}


def systemd_units(schedule: Schedule) -> dict[str, str]:
    """The text of the service and the timer, by file name."""
    # systemd refuses a program whose path has a quote or a backslash, though not such an argument.
    argv = schedule.argv if re.fullmatch(r"[\w/.+-]+", schedule.argv[0]) else ("/usr/bin/env", *schedule.argv)
    service = [
        "[Unit]",
        f"Description={schedule.name}",
        "",
        "[Service]",
        "Type=oneshot",
        *(f"Environment={_unit_word(f'{name}={value}')}" for name, value in schedule.environment.items()),
        f"EnvironmentFile=-%h/{_SECRETS}/{schedule.secrets.name}",
        f"ExecStart={' '.join(_unit_word(word.replace('$', '$$')) for word in argv)}",
        "# Rejected and incomplete are results, not failures of the service.",
        "SuccessExitStatus=1 3",
        "# On a stop, rackcheck ends its own Slurm jobs and writes the report.",
        "KillMode=mixed",
        "TimeoutStopSec=300",
    ]
    timer = [
        "[Unit]",
        f"Description={schedule.name}, each day at {schedule.at:%H:%M}",
        "",
        "[Timer]",
        f"OnCalendar=*-*-* {schedule.at:%H:%M}:00",
        "",
        "[Install]",
        "WantedBy=timers.target",
    ]
    return {f"{schedule.name}.service": "\n".join(service) + "\n", f"{schedule.name}.timer": "\n".join(timer) + "\n"}


def _unit_word(text: str) -> str:
    text = text.replace("%", "%%")
    return text if re.fullmatch(r"[\w/.:=+-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def cron_entry(schedule: Schedule) -> str:
    command = _shell_command(schedule)
    if "\\" in command:
        raise InputError(
            "a path holds a backslash, which each cron reads its own way; rename it, or use --kind systemd"
        )
    # To cron, a bare % ends the command.
    command = command.replace("%", r"\%")
    if (size := len(command.encode())) > _CRON_COMMAND_BYTES:
        raise InputError(
            f"the cron command would have {size} bytes, and cron reads {_CRON_COMMAND_BYTES}; "
            "run this with a shorter PATH and LD_LIBRARY_PATH, or use --kind systemd"
        )
    return _entry(schedule, [], command)


def scrontab_entry(schedule: Schedule, site: Site, partition: str | None) -> str:
    """A scrontab entry. Its job must not run on a tray: that rack would be busy, and so never tested."""
    trays = (tray for rack in site.racks if not rack.planned for tray in rack.trays)
    options = {
        "job-name": schedule.name,
        "partition": partition,
        "account": site.slurm.account,
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": 1,
        "mem": "2G",
        "time": math.ceil(site.nightly.budget_minutes) + SPARE_MINUTES,
        "exclude": hosts.fold(trays),
        "output": f"{schedule.name}.out",
        "open-mode": "append",
    }
    for name in ("partition", "account"):
        if not re.fullmatch(r"[\w.,+@-]*", str(options[name] or "")):
            raise InputError(f"{options[name]!r} is not the name of a Slurm {name}; correct it")
    # scrontab puts in its own variables wherever it sees $NAME, even between quotes.
    command = re.sub(r"\$(?=\w)", "$''", _shell_command(schedule))
    return _entry(schedule, [f"#SCRON --{name}={value}" for name, value in options.items() if value], command)


def _shell_command(schedule: Schedule) -> str:
    """The line for cron. It prints nothing when the run has a result, since cron mails all that is printed."""
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in schedule.environment.items())
    secrets, log = shlex.quote(str(schedule.secrets)), f'"${{1}}"/{shlex.quote(schedule.log.name)}'
    # The folder is named once, as $1, since cron reads only so much of a line.
    return (
        f"export {settings}; if [ -e {secrets} ]; then set -a; . {secrets}; fi; "
        f"set -- {shlex.quote(str(schedule.log.parent))}; "
        f'mkdir -p "${{1}}" && {shlex.join(schedule.argv)} >>{log} 2>&1; '
        f"case $? in 0|1|3) ;; *) echo rackcheck could not run, see {log}; tail -n 5 {log}; exit 2;; esac"
    )


def _markers(schedule: Schedule) -> tuple[str, str]:
    return f"# BEGIN {schedule.name}", f"# END {schedule.name}"


def _entry(schedule: Schedule, options: list[str], command: str) -> str:
    begin, end = _markers(schedule)
    return "\n".join([begin, *options, f"{schedule.at.minute} {schedule.at.hour} * * * {command}", end]) + "\n"


def with_entry(table: str, schedule: Schedule, entry: str) -> str:
    """A crontab or scrontab with this site's entry in place of its earlier one, and all else as it was."""
    begin, end = _markers(schedule)
    lines = table.removesuffix("\n").split("\n") if table else []
    marks = [number for number, line in enumerate(lines) if line.strip() in (begin, end)]
    if marks and [lines[number].strip() for number in marks] != [begin, end]:
        raise InputError(f"the table should have one {begin!r} line, then one {end!r}; edit it so, or delete the entry")
    first, last = marks or (len(lines), len(lines))
    return "\n".join([*lines[:first], entry.removesuffix("\n"), *lines[last + 1 :]]) + "\n"
