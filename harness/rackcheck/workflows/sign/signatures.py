"""Signing and verifying a run or a site certificate."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from rackcheck.model import hosts
from rackcheck.model.errors import InputError
from rackcheck.model.finding import Verdict
from rackcheck.model.results import Signer, Statement, missing_roles
from rackcheck.model.waiver import Waiver
from rackcheck.report.html import pages
from rackcheck.store import files, seal
from rackcheck.store.run_folder import REPORT, RunFolder, exclusive
from rackcheck.workflows.observer import SILENT, Observer
from rackcheck.workflows.pages import copy_of_report, write_pages
from rackcheck.workflows.results import discard_summaries
from rackcheck.workflows.sign import certificate
from rackcheck.workflows.sign.guards import refuse_if_overtaken
from rackcheck.workflows.sign.verify import Differences, compare_certificate, compare_run


@dataclass(frozen=True)
class _Subject:
    """A run or a certificate, as stored."""

    name: str
    site: str
    verdict: Verdict
    simulated: bool
    criteria_digest: str
    provisional: tuple[str, ...]
    waivers: tuple[Waiver, ...]
    render: Callable[[Sequence[Signer]], str]
    judge_again: Callable[[], Differences]
    required_roles: tuple[str, ...]
    write_pages: Callable[[str], None]
    """Writes the pages that are sealed, with a link to this signed copy."""


def _subject(path: Path, observer: Observer) -> _Subject:
    if (path / certificate.FILE).is_file():
        status = certificate.stored_status(path)

        return _Subject(
            "site certificate",
            status.site,
            status.verdict,
            status.simulated,
            status.criteria_digest,
            status.provisional,
            status.waivers,
            lambda signers: pages.render_status(status, signers, certificate=True),
            lambda: compare_certificate(status, certificate.roll_up_again(path)),
            RunFolder(path).site().signoff.roles,
            lambda copy: files.write(path / REPORT, pages.render_status(status, certificate=True, signed_copy=copy)),
        )
    folder = RunFolder.open(path)
    stored = folder.results()
    return _Subject(
        stored.run,
        stored.site,
        stored.verdict,
        stored.simulated,
        stored.criteria_digest,
        stored.provisional,
        stored.waivers,
        lambda signers: copy_of_report(path, stored, signers),
        lambda: compare_run(stored, folder, observer),
        folder.site().signoff.roles,
        partial(write_pages, path, stored),
    )


def sign(
    path: Path, key: Path, identity: str, role: str, accept_provisional: bool, observer: Observer = SILENT
) -> Statement:
    if not re.fullmatch(r"[^\s,\"*?!-][^\s,\"*?]*", identity) or not identity.isprintable():
        raise InputError(
            f"--as: {identity!r} cannot be a name in an allowed-signers file; use one word, such as an e-mail address"
        )
    if not hosts.NAME.fullmatch(role) or "." in role:
        raise InputError(f"--role: {role!r} is not a role; use one word, such as engineer, vendor or customer")
    if not key.is_file():
        raise InputError(f"{key}: no such key file")
    subject, now = _subject(path, observer), datetime.now(UTC).replace(microsecond=0)
    hashing = partial(observer.working, f"Hashing {path}")
    with exclusive(path / "site.toml", f"{path}: another rackcheck is working on it; wait for it"):
        sealed = (path / seal.SUMS).exists()
        acceptance = subject.verdict.is_acceptance
        if acceptance and subject.provisional and not accept_provisional:
            raise InputError(
                f"provisional limits judged {', '.join(subject.provisional)}; "
                "add --accept-provisional to sign all the same"
            )
        if acceptance and (expired := [waiver for waiver in subject.waivers if waiver.expires < now.date()]):
            raise InputError(
                f"the waiver of {expired[0].part} expired on {expired[0].expires}; repair and retest, or renew it"
            )
        before = seal.signers(path)
        roles = subject.required_roles if role.lower() in subject.required_roles else ()
        others = [each for each in before if each.role.lower() in roles and each.role.lower() != role.lower()]
        seal.refuse_if_unfit(key, others)
        if sealed:
            seal.refuse_if_changed(path, hashing)
        else:
            seal.refuse_if_unsealable(path)
        if acceptance and not refuse_if_overtaken(path):
            observer.warn("the site's other runs are not here, so it was not checked that none has failed since")
        signer = Signer(
            f"{len(seal.statements(path)) + 1:02}-{role}",
            identity,
            role,
            now,
            acceptance,
            subject.provisional if accept_provisional else (),
        )
        _refuse_if_judged_otherwise(path, subject.judge_again(), sealed)
        try:
            if not sealed:
                # The pages that are sealed are those that these results give, whatever was done to the files.
                subject.write_pages(f"{seal.SIGNOFF}/{signer.stem}.html")
                discard_summaries(RunFolder(path))
            sums = (path / seal.SUMS).read_bytes() if sealed else seal.sums(path, hashing)
            report = subject.render((*before, signer)).encode()
            statement = _statement(path, subject, signer, sums, report)
            seal.sign(path, sums, statement, report, key, others)
        finally:
            if not (path / seal.SUMS).exists():
                subject.write_pages("")
        if missing := missing_roles(subject.required_roles, seal.signers(path)):
            observer.note(f"It counts as signed once these have signed too: {', '.join(missing)}")
    return statement


def _statement(path: Path, subject: _Subject, signer: Signer, sums: bytes, report: bytes) -> Statement:
    return Statement(
        signer,
        subject.name,
        subject.site,
        subject.verdict,
        subject.simulated,
        subject.criteria_digest,
        seal.sha256(sums),
        seal.sha256(report),
        seal.signoff_digests(path),
    )


def _refuse_if_judged_otherwise(path: Path, again: Differences, sealed: bool) -> None:
    if again.unjudged and not sealed:
        raise InputError(f"{path}: the first signature needs every check judged again; {again.notes[0]}")
    if differences := again.differences:
        raise InputError(
            f"{path}: its results are not those of its evidence ({differences[0]}); run rackcheck score, "
            "and read the report again"
        )


@dataclass(frozen=True)
class Verification:
    tampering: list[str]
    differences: list[str]
    statements: list[Statement]
    notes: list[str] = field(default_factory=list)
    """What could not be judged again, or is judged otherwise today with the same verdicts."""
    unjudged: tuple[str, ...] = ()
    """The checks of plugins that are not loaded, whose findings were taken as stored."""
    is_another_judges: bool = False
    """Its stored results were made by another release."""


def verify(path: Path, allowed_signers: Path, observer: Observer = SILENT) -> Verification:
    if not path.is_dir() or not any(
        (path / name).exists() for name in (seal.SUMS, seal.SIGNOFF, "plan.json", certificate.FILE)
    ):
        raise InputError(f"{path}: not a run folder or a certificate")
    if not allowed_signers.is_file():
        raise InputError(f"{allowed_signers}: no such file; it needs one line for each signer: IDENTITY KEY-TYPE KEY")
    if tampering := seal.tampering(path, allowed_signers, partial(observer.working, f"Hashing {path}")):
        return Verification(tampering, [], [])
    subject, statements = _subject(path, observer), seal.statements(path)
    said = (subject.verdict, subject.simulated, subject.criteria_digest)
    tampering = [
        f"{seal.SIGNOFF}/{each.signer.stem}.json: it does not say what the results say"
        for each in statements
        if (each.verdict, each.simulated, each.criteria_sha256) != said
        or (each.signer.acceptance and not each.verdict.is_acceptance)
    ]
    missing = missing_roles(subject.required_roles, seal.signers(path))
    tampering += [f"{seal.SIGNOFF}/: it lacks the signature of the {role}, with a key of their own" for role in missing]
    again = Differences() if tampering else subject.judge_again()
    differences, notes, unjudged = [*again.differences], [*again.notes], again.unjudged
    for run in certificate.runs_in(path):
        inner = verify(run.path, allowed_signers, observer)
        tampering += [f"runs/{run.path.name}/{fault}" for fault in inner.tampering]
        judged_otherwise = [f"runs/{run.path.name}: {difference}" for difference in inner.differences]
        # The roll-up has used today's results of such a run. A rack that they no longer accept may stand on another.
        if inner.is_another_judges and not again.differences:
            notes += judged_otherwise
        else:
            differences += judged_otherwise
        notes += [f"runs/{run.path.name}: {note}" for note in inner.notes]
        unjudged += inner.unjudged
    return Verification(
        tampering, differences, statements, notes, tuple(dict.fromkeys(unjudged)), again.is_another_judges
    )
