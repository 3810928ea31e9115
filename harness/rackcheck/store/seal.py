"""Seals a folder with SHA256SUMS, and signs it with `ssh-keygen -Y`. Stock tools can check both."""

import hashlib
import io
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rackcheck.model.errors import InputError
from rackcheck.model.results import NAMESPACE, Signer, Statement
from rackcheck.store import files

SUMS = "SHA256SUMS"
SIGNOFF = "signoff"
_BATCH = 256

Tell = Callable[[float], None] | None
"""Hears the share of the files that has been hashed."""


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _listing(folder: Path, skip: tuple[str, ...] = ()) -> dict[str, bool]:
    """Whether each file is a plain one, by relative path. A link is never followed: what it points to can change."""
    found, unread = {}, [""] if folder.is_dir() else []
    while unread:
        prefix = unread.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in (each for each in entries if prefix or each.name not in skip):
                if entry.is_dir(follow_symlinks=False):
                    unread.append(f"{prefix}{entry.name}/")
                else:
                    found[prefix + entry.name] = entry.is_file(follow_symlinks=False)
    return dict(sorted(found.items()))


def _digests(folder: Path, listing: dict[str, bool], tell: Tell = None) -> dict[str, str]:
    """Each file's digest, by relative path. Reading and hashing both let other threads run, so they use every core."""
    found: dict[str, str] = {}

    def digest(name: str) -> str:
        if not listing[name]:
            return "not a plain file"
        with io.FileIO(f"{folder}/{name}") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    names = list(listing)
    batches = [names[start : start + _BATCH] for start in range(0, len(names), _BATCH)]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for batch in threads.map(lambda own: {name: digest(name) for name in own}, batches):
            found |= batch
            if tell:
                tell(len(found) / len(names))
    return found


def refuse_if_unsealable(folder: Path) -> None:
    for name, is_plain in _listing(folder, (SUMS, SIGNOFF)).items():
        if not is_plain or "\\" in name or not name.isprintable():
            raise InputError(f"{folder / name}: only plain files with plain names can be sealed; remove it")


def sums(folder: Path, tell: Tell = None) -> bytes:
    """The text of SHA256SUMS."""
    refuse_if_unsealable(folder)
    listing = _listing(folder, (SUMS, SIGNOFF))
    found = _digests(folder, listing, tell)
    return "".join(f"{found[name]}  {name}\n" for name in listing).encode()


def refuse_if_unfit(key: Path, others: Sequence[Signer]) -> None:
    """What can be told of a key without its passphrase. Signing with it is the full test."""
    with suppress(FileNotFoundError):
        shown = subprocess.run(["ssh-keygen", "-l", "-f", str(key)], input=b"", capture_output=True, check=False)
        if fingerprint := re.search(rb"SHA256:\S+", shown.stdout):
            _refuse_if_used(key, fingerprint[0].decode(), others)
        elif b"PRIVATE KEY" not in key.read_bytes():
            raise _cannot_sign(key)


def _cannot_sign(key: Path) -> InputError:
    return InputError(
        f"{key}: ssh-keygen could not sign with it; give a private key, or a public key that your agent holds"
    )


def _refuse_if_used(key: Path, fingerprint: str | None, others: Sequence[Signer]) -> None:
    for other in others:
        if other.key == fingerprint:
            raise InputError(f"{key}: it has already signed as {other.role}; each required role needs a key of its own")


def signoff_digests(folder: Path) -> dict[str, str]:
    return _digests(folder / SIGNOFF, _listing(folder / SIGNOFF))


def statements(folder: Path) -> list[Statement]:
    return [files.read_json(path, Statement) for path in sorted((folder / SIGNOFF).glob("*.json"))]


def signers(folder: Path) -> tuple[Signer, ...]:
    """The signers whose signature fits their statement, each with its key. `tampering` says if a key is trusted."""
    found = []
    for path in sorted((folder / SIGNOFF).glob("*.json")):
        with suppress(InputError):
            if key := _key_of(path):
                found.append(replace(files.read_json(path, Statement).signer, key=key))
    return tuple(found)


def _key_of(statement: Path) -> str | None:
    """The fingerprint of the key that signed a statement, if the signature beside it is good."""
    checked = _ssh_keygen("check-novalidate", "-s", f"{statement}.sig", statement=statement.read_bytes())
    fingerprint = re.search(rb"SHA256:\S+", checked.stdout)
    return fingerprint[0].decode() if fingerprint and not checked.returncode else None


def sign(
    folder: Path, seal: bytes, statement: Statement, report: bytes, key: Path, others: Sequence[Signer] = ()
) -> None:
    """Seals the folder and adds a signature.

    Nothing changes unless the key signs, and is not that of one of `others`.
    """
    text = files.to_json(statement)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "statement").write_bytes(text)
        # It keeps the terminal, to ask for a passphrase, a PIN or a touch.
        if _ssh_keygen("sign", "-q", "-f", str(key), str(Path(scratch, "statement"))).returncode:
            raise _cannot_sign(key)
        signature, own = Path(scratch, "statement.sig").read_bytes(), _key_of(Path(scratch, "statement"))
    _refuse_if_used(key, own, others)
    stem = f"{SIGNOFF}/{statement.signer.stem}"
    if not (folder / SUMS).exists():
        files.write(folder / SUMS, seal)
    for name, content in ((f"{stem}.html", report), (f"{stem}.json.sig", signature), (f"{stem}.json", text)):
        files.write(folder / name, content)


def _ssh_keygen(action: str, *arguments: str, statement: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
    try:
        argv = ["ssh-keygen", "-Y", action, "-n", NAMESPACE, *arguments]
        return subprocess.run(argv, input=statement, capture_output=statement is not None, check=False)
    except FileNotFoundError:
        raise InputError("ssh-keygen was not found; install OpenSSH 8.2 or newer") from None


def _differences(due: dict[str, str], found: dict[str, str], prefix: str = "") -> Iterator[str]:
    for name in sorted(due.keys() | found.keys()):
        if due.get(name) != found.get(name):
            yield f"{prefix}{name}: {'added' if name not in due else 'removed' if name not in found else 'changed'}"


def tampering(folder: Path, allowed_signers: Path | None, tell: Tell = None) -> list[str]:
    """All that is not as it was signed, each naming its file. With no allowed signers, any key will do."""
    if not (folder / SUMS).is_file():
        return [
            f"{SUMS}: {'removed' if (folder / SIGNOFF).exists() else 'there is none, so nothing here has been signed'}"
        ]
    seal = (folder / SUMS).read_bytes()
    listed = {name: digest for digest, name in re.findall(r"^(\w{64})  (.+)$", seal.decode(errors="replace"), re.M)}
    faults = list(_differences(listed, _digests(folder, _listing(folder, (SUMS, SIGNOFF)), tell)))
    found = signoff_digests(folder)
    stems = sorted({name.partition(".")[0] for name in found})
    due: dict[str, str] = {}
    for stem in stems:
        own = {name: found.get(name, "") for name in (f"{stem}.json", f"{stem}.json.sig", f"{stem}.html")}
        if f"{stem}.json" not in found:
            if own[f"{stem}.json.sig"]:
                due |= own
            continue
        path = folder / SIGNOFF / f"{stem}.json"
        try:
            statement = files.read_json(path, Statement)
        except InputError:
            statement = None
        if statement is None or statement.signer.stem != stem:
            faults.append(f"{SIGNOFF}/{stem}.json: changed, or not a statement")
            due |= {name: digest for name, digest in own.items() if digest}
            continue
        due |= own | {f"{stem}.html": statement.report_sha256} | statement.earlier
        if statement.seal_sha256 != sha256(seal):
            faults.append(f"{SUMS}: changed since {statement.signer.identity} signed")
        if allowed_signers and own[f"{stem}.json.sig"]:
            faults += _check_signature(path, statement.signer.identity, allowed_signers)
        elif own[f"{stem}.json.sig"] and not _key_of(path):
            faults.append(f"{SIGNOFF}/{path.name}: it, or its signature, has changed")
    faults += _differences(due, found, f"{SIGNOFF}/")
    return faults + ([] if due else [f"{SIGNOFF}/: it holds no signature"])


def refuse_if_changed(folder: Path, tell: Tell = None) -> None:
    if faults := tampering(folder, None, tell):
        raise InputError(f"{folder}: it has changed since it was sealed ({faults[0]}); restore it from a copy")


def _check_signature(path: Path, identity: str, allowed_signers: Path) -> list[str]:
    signature, text = ("-s", f"{path}.sig"), path.read_bytes()
    if not _ssh_keygen("verify", "-f", str(allowed_signers), "-I", identity, *signature, statement=text).returncode:
        return []
    if not _key_of(path):
        return [f"{SIGNOFF}/{path.name}: it, or its signature, has changed"]
    return [f"{SIGNOFF}/{path.name}: unknown signer: {allowed_signers} does not allow this key to sign as {identity}"]
