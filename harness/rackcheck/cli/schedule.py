"""`rackcheck schedule`: prints or installs what starts the nightly run."""

import os
import re
import sys
from datetime import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rackcheck.cli import options as o
from rackcheck.model.errors import InputError

if TYPE_CHECKING:
    from rackcheck.launch.schedules import Schedule
    from rackcheck.model.site import Site

_PATIENCE_S = 60


class Kind(StrEnum):
    SYSTEMD = "systemd"
    CRON = "cron"
    SCRONTAB = "scrontab"
    CRONJOB = "cronjob"


def schedule(
    site: o.SiteOption,
    kind: Annotated[Kind, Option(case_sensitive=False, help="What starts the run.")] = Kind.SYSTEMD,
    at: Annotated[str, Option(metavar="HH:MM", help="When, on the scheduler's own clock.")] = "02:00",
    partition: Annotated[
        str | None, Option(help="For scrontab: a partition with a node that is not a tray. Default: Slurm's.")
    ] = None,
    install: Annotated[bool, Option("--install", help="Install it, in place of this site's earlier one.")] = False,
    image: Annotated[str | None, Option(help="For cronjob: an image with rackcheck and kubectl.")] = None,
    claim: Annotated[str | None, Option(help="For cronjob: the volume claim that holds the site file.")] = None,
) -> None:
    """Print the systemd units, crontab line, scrontab entry or CronJob for a nightly run, or install it."""
    from rackcheck.launch import schedules
    from rackcheck.store.settings import load_site

    if partition and kind is not Kind.SCRONTAB:
        raise InputError("--partition is where scrontab runs rackcheck itself; add --kind scrontab, or leave it out")
    if [bool(image), bool(claim)] != [kind is Kind.CRONJOB] * 2:
        raise InputError("--kind cronjob, --image and --claim go together; give all three, or none")
    loaded = load_site(site)
    if image and claim:
        _cronjob(loaded.site, site.name, _time_of_day(at), image, claim, install)
        return
    nightly = schedules.Schedule(
        schedules.name_for(loaded.site),
        (*_rackcheck(), "run", "--site", str(site.absolute()), "--profile", "nightly"),
        schedules.carried(os.environ),
        _time_of_day(at),
        loaded.runs / "nightly.log",
        Path.home(),
    )
    if kind is Kind.SYSTEMD:
        _systemd(nightly, install)
    elif kind is Kind.CRON:
        _table("crontab", nightly, schedules.cron_entry(nightly), install)
    else:
        _table("scrontab", nightly, schedules.scrontab_entry(nightly, loaded.site, partition), install)
    # Apart from the entry, so that it can be piped.
    print(*_advice(kind, nightly, loaded.site), sep="\n", file=sys.stderr)


def _time_of_day(text: str) -> time:
    if not (found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", text.strip())):
        raise InputError(f"--at: {text!r} is not a time of day; write it on the 24-hour clock, as in 02:30")
    return time(int(found[1]), int(found[2]))


def _rackcheck() -> tuple[str, ...]:
    """The command that starts this installation, whatever is on the PATH."""
    for script in (Path(sys.argv[0]), Path(sys.executable).with_name("rackcheck")):
        if script.name == "rackcheck" and script.is_file():
            return (str(script.absolute()),)
    return sys.executable, "-P", "-m", "rackcheck"


def _systemd(nightly: "Schedule", install: bool) -> None:
    from rackcheck.launch.schedules import systemd_units
    from rackcheck.store import files

    folder = Path(os.environ.get("XDG_CONFIG_HOME") or nightly.home / ".config") / "systemd" / "user"
    units, timer = systemd_units(nightly), f"{nightly.name}.timer"
    if not install:
        print("\n".join(f"# {folder / name}\n{text}" for name, text in units.items()), end="")
        print(f"Save both, then: systemctl --user enable --now {timer}. --install does that.", file=sys.stderr)
        return
    for name, text in units.items():
        files.write(folder / name, text)
    fix = f"the units are in {folder}; enable the timer from a login session, or use --kind cron"
    for words in (["daemon-reload"], ["enable", timer], ["restart", timer]):
        _call(["systemctl", "--user", *words], fix)
    print(f"Installed {timer}, each day at {nightly.at:%H:%M}, in {folder}")


def _cronjob(site: "Site", file_name: str, at: time, image: str, claim: str, install: bool) -> None:
    from rackcheck.launch.kubernetes.cronjob import SECRET, cronjob

    manifest = cronjob(site, file_name, at, image, claim)
    if install and site.kubernetes:
        manifest = _call([*site.kubernetes.kubectl, "apply", "--filename=-"], "nothing was changed", manifest)
    print(manifest, end="")
    print(
        f"It runs at {at:%H:%M} UTC. Put {file_name}, and the files that it names, at the top of the volume {claim}.",
        f"No secret is written. Passwords and a webhook's URL go in the Secret {SECRET}, as variables.",
        sep="\n",
        file=sys.stderr,
    )


def _table(program: str, nightly: "Schedule", entry: str, install: bool) -> None:
    from rackcheck.launch.schedules import with_entry

    if not install:
        print(entry, end="")
        return
    # A table that could not be read must not be taken for an empty one, and so be replaced.
    table = _call([program, "-l"], "nothing was changed", harmless="no crontab for")
    fix = "nothing was changed"
    if program == "scrontab":
        fix += ". It needs ScronParameters=enable in slurm.conf, and a --partition with a node that is not a tray"
    _call([program, "-"], fix, with_entry(table, nightly, entry))
    print(f"Installed {nightly.name}, each day at {nightly.at:%H:%M}; {program} -l shows it")


def _call(argv: list[str], fix: str, stdin: str = "", harmless: str | None = None) -> str:
    import subprocess

    try:
        done = subprocess.run(
            argv, input=os.fsencode(stdin), capture_output=True, timeout=_PATIENCE_S, env=os.environ | {"LC_ALL": "C"}
        )
    except OSError as error:
        raise InputError(f"{argv[0]} cannot be run here ({error.strerror}); choose another --kind") from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"{' '.join(argv)} did not end in {_PATIENCE_S} s; run it yourself to see why") from error
    if done.returncode == 0:
        return os.fsdecode(done.stdout)
    said = " ".join((done.stderr + done.stdout).decode(errors="replace").split())
    if harmless and harmless in said:
        return ""
    raise InputError(f"{' '.join(argv)} failed: {said}; {fix}")


def _advice(kind: Kind, nightly: "Schedule", site: "Site") -> list[str]:
    webhook = site.nightly.webhook_variable or site.outputs.webhook_variable
    variables = " or ".join(filter(None, ("RACKCHECK_SWITCH_PASSWORD", webhook, *site.pass_env)))
    own = {
        Kind.SYSTEMD: f"Its output goes to: journalctl --user -u {nightly.name}.service\n"
        "For it to run while you are logged out: loginctl enable-linger",
        Kind.CRON: f"Its output goes to {nightly.log}. Cron hears from it only if rackcheck could not run.",
        Kind.SCRONTAB: f"Its output goes to {nightly.log}. It takes one CPU on a node that is not a tray, "
        "which must see the site file and this rackcheck.",
    }
    return [
        own[kind],
        f"No secret is written. To supply {variables}, put NAME='value' lines in {nightly.secrets} (mode 600).",
        "A scheduled run has no ssh-agent: SSH needs a key that works without one, and hosts that are already known.",
    ]
