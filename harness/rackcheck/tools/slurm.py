"""Slurm's queries. Their JSON differs between versions, so these use fixed text formats."""

import re
from dataclasses import dataclass

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.tools.script import script
from rackcheck.tools.text import Problems, unrecognised

DEFAULT_MAX_STEPS = 40_000
_FREE = ("idle", "completing", "planned", "reserved", "maint")
_BUSY = ("allocated", "mixed", "blocked")


@dataclass(frozen=True, slots=True)
class Node:
    state: str
    reason: str

    def is_free(self, in_reservation: bool) -> bool:
        # Of the suffixes, `*` is "not responding", `$` a maintenance reservation, `~` powered down until needed.
        state = self.state.rstrip("~-$" if in_reservation else "~-")
        return state in _FREE and (in_reservation or state not in ("reserved", "maint"))

    @property
    def is_busy(self) -> bool:
        return self.state.rstrip("-+$") in (*_BUSY, "reserved")


@dataclass(frozen=True, slots=True)
class Nodes:
    nodes: dict[str, Node]
    problems: Problems = ()


def nodes_argv(trays: tuple[str, ...], partition: str | None) -> tuple[str, ...]:
    """Without --all, sinfo leaves out a hidden partition, as one for acceptance may be."""
    within = (f"--partition={partition}",) if partition else ("--all",)
    named = (f"--nodes={hosts.fold(trays)}",) if trays else ()
    return ("sinfo", "--noheader", "--Node", *within, *named, "--format=%N|%T|%E")


def parse_nodes(text: str) -> Nodes:
    """Reads `r01-t07|drained|bad fan`. A node that Slurm does not know has no line."""
    rows = [line.split("|", 2) for line in text.splitlines() if line.count("|") >= 2]
    return Nodes({name: Node(state, "" if reason == "none" else reason) for name, state, reason in rows})


@dataclass(frozen=True, slots=True)
class Job:
    state: str = ""
    nodes: tuple[str, ...] = ()
    seconds_left: float | None = None
    problems: Problems = ()


def job_argv(job: str) -> tuple[str, ...]:
    return ("squeue", "--noheader", f"--jobs={job}", "--format=%T|%N|%L")


def parse_job(text: str) -> Job:
    """Reads `RUNNING|r01-t[01-18]|9:59`."""
    try:
        state, nodes, left = text.strip().split("|")
        return Job(state, hosts.expand(nodes) if nodes else (), seconds(left))
    except (ValueError, InputError):
        return Job(problems=unrecognised(text, "a job in squeue's list"))


@dataclass(frozen=True, slots=True)
class TimeLimit:
    seconds: float | None
    """None where there is no limit."""
    problems: Problems = ()


def partition_argv(partition: str | None) -> tuple[str, ...]:
    return ("sinfo", "--noheader", *((f"--partition={partition}",) if partition else ()), "--format=%P|%l")


def parse_partition(text: str) -> TimeLimit:
    """Reads `batch*|2-00:00:00`: the only partition listed, or the default one."""
    limits = dict(line.split("|", 1) for line in text.splitlines() if "|" in line)
    chosen = [limit for name, limit in limits.items() if name.endswith("*") or len(limits) == 1]
    return TimeLimit(seconds(chosen[0])) if chosen else TimeLimit(None, unrecognised(text, "a partition's time limit"))


def reservation_argv(name: str) -> tuple[str, ...]:
    # Seconds since the epoch, since Slurm otherwise prints the login node's local time with no zone.
    return ("env", "SLURM_TIME_FORMAT=%s", "scontrol", "--oneliner", "show", "reservation", name)


def parse_reservation(text: str) -> TimeLimit:
    """Reads `EndTime=1798200000`, as seconds since the epoch."""
    end = re.search(r"EndTime=(\d{9,12})\b", text)
    return TimeLimit(float(end[1])) if end else TimeLimit(None, unrecognised(text, "a reservation"))


@dataclass(frozen=True, slots=True)
class Config:
    manages_steps_on_a_node: bool = False
    max_steps: int | None = None
    problems: Problems = ()


# Only these lines are stored, since the rest tells of the site's accounts and hosts.
CONFIG_ARGV = script("slurm-config", "scontrol show config | grep -E '^(MaxStepCount|SlurmctldParameters) '")


def parse_config(text: str) -> Config:
    """Reads `MaxStepCount            = 40000` and `SlurmctldParameters     = enable_stepmgr`."""
    if not (steps := re.search(r"^MaxStepCount += (\d{1,12})$", text, re.M)):
        return Config(problems=unrecognised(text, "MaxStepCount in scontrol show config"))
    return Config("enable_stepmgr" in text.lower(), int(steps[1]))


def drain_argv(tray: str, reason: str) -> tuple[str, ...]:
    return ("scontrol", "update", f"NodeName={tray}", "State=DRAIN", f"Reason={reason}")


def resume_argv(tray: str) -> tuple[str, ...]:
    return ("scontrol", "update", f"NodeName={tray}", "State=RESUME")


def reserve_argv(name: str, trays: tuple[str, ...]) -> tuple[str, ...]:
    """FLEX lets a job in the reservation take the rest of the rack too.

    It has no end: if rackcheck were killed, an end would hand an untested tray to users.
    """
    text = """exec scontrol create reservation ReservationName="$1" Nodes="$2" Users="$(id -un)"
        StartTime=now Duration=infinite Flags=MAINT,IGNORE_JOBS,FLEX"""
    return script("reserve", text, name, hosts.fold(trays))


def end_reservation_argv(name: str) -> tuple[str, ...]:
    return ("scontrol", "delete", f"ReservationName={name}")


RESERVATIONS_ARGV = ("scontrol", "--oneliner", "show", "reservation")


def parse_reservations(text: str) -> dict[str, tuple[str, ...]]:
    """Reads `ReservationName=upgrade StartTime=... Nodes=r01-t[01-02] ...`. One of licences has `Nodes=(null)`."""
    listed = re.findall(r"^ReservationName=(\S+) .*? Nodes=([^\s(]+)", text, re.M)
    return {name: hosts.expand(nodes) for name, nodes in listed}


def seconds(duration: str) -> float | None:
    """Reads `[days-][hours:]minutes:seconds`."""
    found = re.fullmatch(r"(?:(\d{1,6})-)?(?:(\d{1,6}):)?(\d{1,6}):(\d\d)", duration.strip())
    return (
        sum(int(part or 0) * size for part, size in zip(found.groups(), (86400, 3600, 60, 1), strict=True))
        if found
        else None
    )


GRANTED = re.compile(r"Granted job allocation (\d+)")


@dataclass(frozen=True, slots=True)
class Granted:
    job: str = ""
    problems: Problems = ()


def parse_granted(text: str) -> Granted:
    """Reads `salloc: Granted job allocation 4711`."""
    found = GRANTED.search(text)
    return Granted(found[1]) if found else Granted(problems=unrecognised(text, "a job that salloc granted"))
