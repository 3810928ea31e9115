"""One part's summary and evidence as a .tar.gz, to send with a return."""

import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from rackcheck.model.artifacts import Asset, Counts
from rackcheck.model.errors import InputError, suggest
from rackcheck.model.finding import IN_THE_HOST, SILENT, Diagnosis, Finding, Place, Status, host_of, is_within, phase_of
from rackcheck.model.results import Results, Signer
from rackcheck.report.html.markup import number, when

_STEPS_NAMED = 8


def _overlaps(where: str, part: str) -> bool:
    return is_within(where, part) or is_within(part, where)


def identity(asset: Asset) -> str:
    facts = {"serial": asset.serial, "part number": asset.part_number, "UUID": asset.uuid, **asset.position}
    # Beside the slot, nvidia-smi's tray index reads as a second place.
    named = {"tray index from 0" if name == "tray" else name: value for name, value in facts.items()} | asset.versions
    return f"  {asset.where}: " + ", ".join(f"{name} {value}" for name, value in named.items() if value)


def symptoms(results: Results, items: Sequence[Diagnosis]) -> Iterator[str]:
    for item in items:
        root = results.findings[item.findings[0]]
        yield from (
            "",
            f"{item.part}: {item.cause} ({item.status}, {item.kind}, {item.confidence})",
            f"  {item.detail}",
        )
        step_of = {path: step for step in results.steps for path in step.evidence}
        steps = list({step_of[path].key: step_of[path] for path in root.evidence if path in step_of}.values())
        # A check also rests on readings of earlier phases, such as the trays' names.
        keys = [step.key for step in [each for each in steps if phase_of(each.purpose) is root.phase] or steps]
        keys = [*keys[:_STEPS_NAMED], "and more"] if len(keys) > _STEPS_NAMED else keys
        facts = {
            "Seen": f"{when(results.seen_at(root))}, by {root.check}",
            "Command": f"see commands.txt, {', '.join(keys)}" if keys else "",
            "Position": item.position,
            "Far end": item.far_end,
            "History": item.history,
            "Action": item.action,
        }
        yield from (f"  {name}: {value}" for name, value in facts.items() if value)


def parts(results: Results, part: str, hosts: set[str]) -> Iterator[str]:
    """The part itself, and the tray that holds it."""
    of_trays = {f"{host}/tray" for host in hosts}
    if part in results.racks:
        chassis = (each.position.get("chassis") for each in results.assets if host_of(each.where) in hosts)
        yield f"  {part}: chassis serial {', '.join(dict.fromkeys(filter(None, chassis))) or 'not read'}"
    yield from (identity(each) for each in results.assets if _overlaps(each.where, part) or each.where in of_trays)
    for each in (each for each in results.transceivers if _overlaps(each.where, part)):
        yield f"  {each.where} transceiver: serial {each.serial}, part number {each.part_number}, {each.vendor}"


def counters(results: Results, part: str, hosts: set[str]) -> Iterator[str]:
    """The part's error counters before and after the load. Only those above zero are stored."""
    first: dict[tuple[str, str], Counts] = {(each.where, each.source): each for each in results.first_counts}
    place = Place.of(part)
    unread = any(each.cause in SILENT and is_within(part, each.where) for each in results.findings)
    of_others = "nic" if place.gpu is not None else "nvlink" if place.nic is not None else ""
    if unread:
        yield f"  {part}: its counters could not be read, or not to the end"
    for last in (each for each in results.counts if each.where in hosts and each.source != of_others):
        before = first.get((last.where, last.source))
        keys = dict.fromkeys((*(before.counts if before else ()), *last.counts))
        own = [key for key in keys if host_of(part) not in hosts or _overlaps(key.partition(" ")[0], part)]
        for key in own:
            now = last.counts.get(key, 0)
            yield f"  {key}: " + (
                f"{before.counts.get(key, 0):,} before, {now:,} after" if before else f"{now:,}, one reading"
            )
        if not own and not unread:
            yield f"  {last.where}, {last.source}: none above zero for this part{', before or after' if before else ''}"


def lies_in_the_host(results: Results, part: str) -> bool:
    """Whether a tray's faults are all in its drives or its memory, so that its GPUs and NICs are beside the point."""
    codes = {item.code for item in results.diagnoses if is_within(item.part, part) and not item.status.good}
    return bool(codes) and codes <= IN_THE_HOST.keys()


def earlier_failures(results: Results, part: str) -> list[str]:
    own = (each for each in results.earlier_failures if _overlaps(each.part, part) or part in each.racks)
    return [f"  In the run of {when(each.seen)}, {each.part}: {each.cause}; {each.since}" for each in own]


_ITEMS_ON_THE_PAGE, _LINES_ON_THE_PAGE = 2, 6


def file_name(text: str) -> str:
    return re.sub(r"[^\w+.-]", "-", text).lstrip(".-")


def build(
    results: Results,
    part: str,
    read: Callable[[str], str | None],
    signers: Sequence[Signer] = (),
    history: Sequence[str] = (),
    collected: Mapping[str, bytes] | None = None,
) -> bytes:
    """`read` gives the text of an evidence file, or None if it is lost. `collected` are further files, by name."""
    rack_of = {host: name for name, rack in results.racks.items() for host in (*rack.trays, *rack.switch_trays)}
    known = dict.fromkeys(
        (*(item.part for item in results.diagnoses), *results.racks, *rack_of, *(each.where for each in results.assets))
    )
    if part not in known and not any(finding.where == part for finding in results.findings):
        raise InputError(f"--bundle: this run has no part {part!r}; {suggest(part, known)}")
    hosts = {host for host, rack in rack_of.items() if host_of(part) in (host, rack)}

    def concerns(where: str) -> bool:
        return is_within(where, part) or rack_of.get(host_of(where)) == part

    items = [item for item in results.diagnoses if concerns(item.part)]
    folded = {index for item in items for index in item.findings}
    findings = [f for index, f in enumerate(results.findings) if index in folded or concerns(f.where)]
    findings.sort(key=lambda finding: (finding.status in (Status.PASS, Status.SKIPPED), not concerns(finding.where)))
    cited = defaultdict(set)
    for finding in findings:
        for path in finding.evidence:
            cited[path].add(host_of(finding.where))
    # A vendor also asks for what no finding cites, such as the kernel log.
    racks = {rack_of[host] for host in hosts}
    readings = [path for step in results.steps if racks.intersection(step.racks) for path in step.evidence]
    members, lost = {}, []
    for path in dict.fromkeys((*cited, *readings)):
        if (text := read(path)) is None:
            lost.append(path)
        elif hosts and text[:300].partition(": ")[0] in rack_of:
            prefixes = tuple(f"{host}: " for host in hosts | cited.get(path, set()))
            members[path] = "".join(f"{line}\n" for line in text.split("\n") if line.startswith(prefixes))
        elif path in cited:
            members[path] = text
    members = {path.removesuffix(".gz"): text for path, text in members.items() if text}

    sections = {
        "Serials, part numbers and versions": list(parts(results, part, hosts)),
        "Error counters, before and after the load": list(counters(results, part, hosts)),
        "History": list(history or earlier_failures(results, part)),
        "Findings": [line for each in findings for line in _finding(each)],
    }
    if lies_in_the_host(results, part):
        of_the_tray = (identity(each) for each in results.assets if each.where == f"{part}/tray")
        sections["Serials, part numbers and versions"] = [*(f"  {item.detail}" for item in items), *of_the_tray]
        del sections["Error counters, before and after the load"]
    heading = [f"Part: {part}", *_heading(results, signers)]
    summary = [*heading, *symptoms(results, items[:_ITEMS_ON_THE_PAGE])]
    details = [*heading, *symptoms(results, items)]
    for title, lines in sections.items():
        more = [f"  and {len(lines) - _LINES_ON_THE_PAGE} more lines in details.txt"] * (
            len(lines) > _LINES_ON_THE_PAGE
        )
        summary += ["", title, *(lines[:_LINES_ON_THE_PAGE] or ["  None is recorded."]), *more]
        details += ["", title, *lines]
    summary += ["", "details.txt has everything in full, and lists the files of evidence."]
    summary += [f"  {name} was collected for this case." for name in collected or ()]
    summary += [f"  {path}: missing or damaged in the run" for path in lost[:_LINES_ON_THE_PAGE]]
    details += ["", "Every part of its trays", *(identity(a) for a in results.assets if host_of(a.where) in hosts)]
    details += ["", "Files (where one held many hosts, only the lines of those concerned are kept)"]
    details += [f"  {path}" for path in members] + [f"  {path}: missing or damaged in the run" for path in lost]
    steps = (step for step in results.steps if not cited.keys().isdisjoint(step.evidence))
    commands = [line for s in steps for line in (f"{s.key}, {when(s.started)}, {s.ending}", f"  {s.launched}", "")]
    texts = {"summary.txt": _text(summary), "details.txt": _text(details), "commands.txt": _text(commands), **members}
    content = {name: text.encode() for name, text in texts.items()} | dict(collected or {})
    return _archive(file_name(part), content, int(results.ended.timestamp()))


def _text(lines: Sequence[str]) -> str:
    return "".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) + "\n" for line in lines)


def _heading(results: Results, signers: Sequence[Signer]) -> Iterator[str]:
    if results.simulated:
        yield "SIMULATED: no hardware was tested."
    yield f"Site: {results.site} ({results.generation}, {results.shape})"
    yield f"Run: {results.run}, {when(results.started)} to {when(results.ended)}, rackcheck {results.version}"
    for each in signers:
        kind = "acceptance" if each.acceptance else "record only"
        yield f"The run was signed by {each.identity} ({each.role}, {kind}) on {when(each.signed)}."


def _finding(finding: Finding) -> Iterator[str]:
    yield f"  {finding.status}  {finding.check}  {finding.where}: {finding.message}"
    if finding.value is not None and finding.status is not Status.PASS:
        limit = "" if finding.limit is None else f", limit {number(finding.limit)}"
        yield f"        measured {number(finding.value)} {finding.unit or ''}".rstrip() + limit


def _archive(folder: str, members: dict[str, bytes], mtime: int) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo("/".join((folder, *filter(None, map(file_name, name.split("/"))))))
            entry.size, entry.mtime = len(content), mtime
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
