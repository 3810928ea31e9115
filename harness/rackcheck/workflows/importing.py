"""Saved tool output: reads it with no site, or brings it into a run folder."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from rackcheck.checks import imported
from rackcheck.checks.bmc import readings as bmc_readings
from rackcheck.checks.common import programs
from rackcheck.checks.links.attachments import TOPOLOGY_STEP
from rackcheck.model import hosts
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import DataPath
from rackcheck.model.plan import Plan
from rackcheck.model.step import JOB, Command, Exit, ExitReason, Origin, Outcome, Output, Step, StepKind, Visit
from rackcheck.store import files
from rackcheck.store.run_folder import RunFolder
from rackcheck.store.settings import SiteFile
from rackcheck.tools import detect, gpu_query, kernel_log, nccl_log, nvbandwidth, training_logs
from rackcheck.tools.text import Code, by_label, clean, without_margin
from rackcheck.workflows import results as run_results
from rackcheck.workflows.observer import SILENT, Observer
from rackcheck.workflows.run.plan import Options, choice, plan_for
from rackcheck.workflows.run.visit import Concluded
from rackcheck.workflows.site.ledger import open_history

_TASK = re.compile(r"(?:.*@)?[\d,]+")
"""A label of srun or mpirun, such as `3` or `1,3`."""
_HOST = re.compile(r"[A-Za-z][\w.-]*\d")
_SEARCHED = 2**16


class UnknownOutput(InputError):
    """The file can be read, but no parser knows it."""


@dataclass(frozen=True)
class Item:
    """One host's, or one job's, output in a file."""

    path: Path
    kind: detect.Kind
    text: str | None
    """None for an nccl-tests log, which is never held whole."""
    label: str = ""
    trays: tuple[str, ...] = ()
    log: nccl_log.Log | None = None
    """Kept where it took a whole reading to tell the kind."""

    def read(self) -> detect.Reading:
        if self.text is None:
            return self.log or nccl_log.parse(files.pieces(self.path))
        return self.kind.parse(self.text)


def items_in(path: Path) -> list[Item]:
    start = next(files.pieces(path), "")
    # Any amount of noise may come before a job's own output, and looking for it costs as much as reading it.
    log = nccl_log.parse(files.pieces(path)) if len(start) >= files.MAX_LINE else None
    begun = log and any(run.has_begun for run in log.runs)
    kind = detect.NCCL if begun else detect.kind_of(clean(start))
    is_a_jobs_start = kind in (detect.NCCL, None) and not begun and len(start) >= files.MAX_LINE
    if kind is detect.TRAINING or (is_a_jobs_start and any(map(_has_training_steps, files.pieces(path)))):
        return [Item(path, detect.TRAINING, "".join(map(training_logs.lines_worth_reading, files.pieces(path))))]
    if kind is detect.NCCL:
        return [Item(path, kind, None, log=log)]
    # Prefixes can hide a format's marks, so a file with none is still parted by host.
    readable = kind or path.stat().st_size <= files.MAX_SETTINGS_BYTES
    text = clean(files.read_text(path)) if readable else ""
    if found := _parted(path, text):
        if any(item.kind is detect.GPU_QUERY and gpu_query.parse(str(item.text)).too_deep for item in found):
            raise InputError(f"{path}: the XML is nested more than {gpu_query.MAX_DEPTH} deep, which no tool prints")
        return found
    if detect.is_error_output(text):
        return [Item(path, detect.ERROR_OUTPUT, text)]
    raise UnknownOutput(f"{path}: {detect.why_unknown(start)}")


def _has_training_steps(piece: str) -> bool:
    return bool(re.search(detect.TRAINING.mark, clean(piece)))


def unread_in(items: list[Item]) -> list[str]:
    """The other tools' output in a file. Of an nccl-tests log, only the start is searched."""
    texts = (
        (next(files.pieces(item.path))[:_SEARCHED] if item.text is None else item.text, item.kind) for item in items
    )
    return list(dict.fromkeys(name for text, kind in texts for name in detect.others_in(text, kind)))


def _parted(path: Path, text: str) -> list[Item]:
    # A kernel log's timestamps are its own: they tell one event from the next.
    is_kernel_log = detect.kind_of(text) is detect.KERNEL_LOG
    parts = kernel_log.by_host(text) if is_kernel_log else by_label(without_margin(text))
    found = {label: Item(path, kind, part, label) for label, part in parts.items() if (kind := detect.kind_of(part))}
    if not found:
        return []
    first, *others = found.values()
    if first.kind is detect.NVBANDWIDTH and not others and _TASK.fullmatch(first.label):
        # Only rank 0 prints the matrix, but any rank may report a failed copy.
        return [Item(path, first.kind, "".join(parts.values()), first.label)]
    # A host that printed only an error must not drop out unseen.
    return [
        found.get(label) or Item(path, first.kind, part, label)
        for label, part in parts.items()
        if label in found or _HOST.match(label)
    ]


def inspect(path: Path) -> dict[str, Any]:
    try:
        items = items_in(path)
    except UnknownOutput as error:
        problem = {"code": Code.UNRECOGNISED, "message": str(error).removeprefix(f"{path}: ")}
        return {"file": str(path), "kind": "unknown", "summary": {}, "problems": [problem]}
    # A run stores NCCL's debug lines apart from the table that they belong to.
    table = path.with_name(path.name.replace(".err.gz", ".out.gz"))
    if items[0].kind is detect.NCCL and table != path and table.is_file():
        both = chain(files.pieces(table), files.pieces(path))
        is_training = detect.kind_of(next(files.pieces(table), "")) is detect.TRAINING_LOAD
        items = (
            [Item(path, detect.TRAINING_LOAD, "".join(both))]
            if is_training
            else [replace(items[0], log=nccl_log.parse(both))]
        )
    readings = {item.label: item.read() for item in items if item.kind is items[0].kind}
    summaries = [reading.summary() for reading in readings.values()]
    problems = [
        asdict(problem) | ({"message": f"{label}: {problem.message}"} if len(readings) > 1 else {})
        for label, reading in readings.items()
        for problem in reading.problems
    ]
    summary = summaries[0]
    if len(summaries) > 1:
        by_host = {"by_host": dict(zip(readings, summaries, strict=True))}
        summary = (_total(summaries) if items[0].kind.is_judged else by_host) | {"hosts": list(readings)}
    if unread := unread_in(items):
        summary["not_read"] = unread
    return {"file": str(path), "kind": items[0].kind.name, "summary": summary, "problems": problems}


def _total(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """Counts add up over hosts, and extremes stay extremes."""
    counts = [key for key in summaries[0] if key != "slot" and all(isinstance(own.get(key), int) for own in summaries)]
    total = {key: sum(each[key] for each in summaries) for key in counts}
    for extreme in (min, max):
        if values := [each[extreme.__name__] for each in summaries if each.get(extreme.__name__) is not None]:
            total[extreme.__name__] = extreme(values)
    return total


_TRAY_KINDS = {
    probe.name
    for probe in (
        programs.GPU_QUERY,
        programs.LINK_STATUS,
        programs.LINK_ERRORS,
        programs.IMEX,
        programs.KERNEL_LOG,
        programs.LLDP,
    )
} | {bmc_readings.IMPORTED}


def import_files(
    paths: list[Path],
    site: SiteFile,
    nodes: str | None,
    expect: str | None,
    out: Path | None,
    observer: Observer = SILENT,
) -> Concluded:
    meant = choice(expect, [DataPath.SCALE_UP, DataPath.SCALE_OUT], "--expect") if expect else None
    plan = plan_for(site, Options())
    plan = replace(plan, scope=replace(plan.scope, imported=True, id=plan.scope.id.replace("acceptance", "import")))
    items, passed_over = survey(plan, paths, hosts.expand(nodes) if nodes else ())
    for note in passed_over:
        observer.warn(note)
    offset_s = open_history(site).offset_s(plan.scope.started) if site.runs.is_dir() else 0
    folder = RunFolder.create(out or site.runs / plan.scope.id, plan, site.text, site_path=site.path)
    store(folder, plan, items, meant, offset_s)
    if site.runs.is_dir():
        open_history(site).enrol(folder)
    return Concluded(folder, run_results.conclude(folder))


def survey(plan: Plan, paths: Sequence[Path], declared: tuple[str, ...]) -> tuple[list[Item], list[str]]:
    """Reads and places everything before anything is written. Gives the items, and a note on what is passed over."""
    names = {hosts.short(tray): tray for domain in plan.domains for tray in domain.trays}
    with_bmcs = names | _bmc_names(plan)
    for host in declared:
        if not _known(with_bmcs, host):
            raise InputError(f"--nodes: {host} is not a tray of the site; {suggest(host, names.values())}")
    declared = tuple(str(_known(with_bmcs, host)) for host in declared)
    items, notes = [], []
    for path, named in _files(paths):
        try:
            found = items_in(path)
        except InputError as error:
            if named:
                raise
            notes.append(f"passed over {error}")
            continue
        if not found[0].kind.is_judged:
            refusal = f"{path}: only a run can judge {found[0].kind.name} output; rackcheck inspect shows what it holds"
            if named:
                raise InputError(refusal)
            notes.append(f"passed over {refusal}")
            continue
        if unread := unread_in(found):
            notes.append(f"{path}: its {' and '.join(unread)} output is not read; save each tool's to its own file")
        for item in found:
            try:
                _refuse_if_unfit(plan, item, declared)
                own = with_bmcs if item.kind is detect.REDFISH else names
                items.append(_placed(plan, item, own, declared, alone=len(found) == 1))
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
    if not items:
        raise InputError(f"{', '.join(map(str, paths))}: no output of a tool that rackcheck reads was found")
    return _without_twins(items), notes


def _bmc_names(plan: Plan) -> dict[str, str]:
    """The further names by which a Redfish map is placed: of a switch tray, a power shelf, or any BMC."""
    racks = [rack for rack in plan.site.racks if rack.name in plan.scope.racks]
    switches = {hosts.short(switch): switch for rack in racks for switch in rack.switch_trays}
    return switches | {each.address.lower(): host for rack in racks for host, each in rack.controllers.items()}


def _known(names: dict[str, str], host: str) -> str | None:
    return names.get(host.lower()) or names.get(hosts.short(host))


def _refuse_if_unfit(plan: Plan, item: Item, declared: tuple[str, ...]) -> None:
    others = [host for host in declared if host not in plan.domain_of[host].trays]
    if others and item.kind is not detect.REDFISH:
        raise InputError(f"--nodes: {others[0]} is not a compute tray, and this is not a Redfish map")


def _files(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    for path in dict.fromkeys(paths):
        inside = (
            sorted(each for each in path.rglob("*") if each.is_file() and not each.name.startswith("."))
            if path.is_dir()
            else None
        )
        yield from [(path, True)] if inside is None else ((each, False) for each in inside)


def _placed(plan: Plan, item: Item, names: dict[str, str], declared: tuple[str, ...], alone: bool) -> Item:
    """A tray's output is placed by its prefix, then by its path, then by --nodes."""
    if item.kind.name == "ibnetdiscover":
        return replace(item, trays=plan.domains[0].trays[:1])
    tray = names.get(hosts.short(item.label)) or (_tray_in_path(item.path, names) if alone else None)
    if item.kind is detect.TRAINING:
        return replace(item, trays=declared)
    if item.kind is detect.ERROR_OUTPUT:
        return replace(item, trays=(tray,) if tray else declared)
    if item.kind in (detect.NCCL, detect.NVBANDWIDTH):
        reading = item.read() if declared else None
        # Raises if --nodes contradicts the output. Output that merely cannot be placed becomes a finding.
        for log in reading.runs if isinstance(reading, nccl_log.Log) else ():
            with suppress(imported.Unplaced):
                imported.place_collective(plan, log, declared)
        for table in reading.tables if isinstance(reading, nvbandwidth.Bandwidths) and not tray else ():
            with suppress(imported.Unplaced):
                imported.place_copies(plan, reading, table, declared)  # type: ignore[arg-type]
        local = item.text is not None and "multinode_" not in item.text
        return replace(item, trays=(tray,) if tray and local else declared)
    if tray and declared and tray not in declared:
        raise InputError(f"it is {tray}'s output, which --nodes does not hold")
    if not tray and not (alone and len(declared) == 1):
        whose = f"{item.label!r} is not a tray of the site" if item.label else "it does not say which tray it is from"
        raise InputError(f"{whose}; give that one tray with --nodes, or put its name in the path")
    return replace(item, trays=(tray or declared[0],))


def _tray_in_path(path: Path, names: dict[str, str]) -> str | None:
    """The tray that the file's name holds as a whole word, or else the nearest folder's."""
    for part in (part.lower() for part in reversed(path.absolute().parts)):
        edges = [
            0,
            *(index + side for index, letter in enumerate(part) if not letter.isalnum() for side in (0, 1)),
            len(part),
        ]
        words = {part[start:end] for start in edges for end in edges} & names.keys()
        words = {word for word in words if not any(word != other and word in other for other in words)}
        if len(words) > 1:
            raise InputError(f"its path names {' and '.join(sorted(words))}; rename it")
        if words:
            return names[words.pop()]
    return None


def _without_twins(items: Iterable[Item]) -> list[Item]:
    kept: dict[object, Item] = {}
    for item in items:
        single = item.kind.name in _TRAY_KINDS or item.kind.name == "ibnetdiscover"
        twin = kept.setdefault((item.kind.name, item.trays) if single else (item.path, item.label), item)
        if twin.text != item.text:
            raise InputError(
                f"{twin.path} and {item.path} are two {item.kind.name} outputs of one source; import one at a time"
            )
    return list(kept.values())


def store(folder: RunFolder, plan: Plan, items: Sequence[Item], expect: DataPath | None, offset_s: float = 0) -> None:
    """A tray's reading takes the place of the step that would have made it. Measurements are judged as they come."""
    now, attempts = plan.scope.started, dict[str, int]()
    folder.add_visit(Visit(1, now, offset_s=offset_s))
    for number, item in enumerate(items, 1):
        kind, origin = item.kind.name, Origin(item.path.name, item.trays, expect)
        reading = kind in _TRAY_KINDS or kind == "ibnetdiscover"
        step_id = f"import/{number:03}-{kind}"
        if reading:
            step_id = TOPOLOGY_STEP if kind == "ibnetdiscover" else f"{plan.domain_of[item.trays[0]].name}/{kind}"
        attempts[step_id] = attempts.get(step_id, 0) + 1
        step = Step(
            step_id,
            kind,
            StepKind.TRAYS if reading else StepKind.MPI,
            item.trays,
            Command((), 0),
            attempt=attempts[step_id],
        )
        outputs = {item.trays[0] if reading else JOB: Output(Exit(ExitReason.EXITED, 0), item.text or "")}
        outcome = Outcome(step, f"imported from {item.path.name}", now, now, outputs)
        if item.text is None:
            folder.record_streams(outcome, 1, [files.pieces(item.path), []], origin, item.path)
        else:
            folder.record(outcome, 1, origin, item.path)
