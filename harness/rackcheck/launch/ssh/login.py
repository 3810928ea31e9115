"""Logging in: key files, certificates, the agent, and the switch password."""

import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from threading import Lock

from paramiko import AuthenticationException, BadAuthenticationType, Message, PKey, SSHException, Transport
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from rackcheck.launch.ssh.config import SshError, Target
from rackcheck.model.site import PASSWORD_VARIABLE

_KEYS_BEFORE_PASSWORD = 3
"""sshd hangs up after six failures, which a well-filled agent would use up."""


class PasswordRefusedError(SshError):
    """Trying again would only lock the account."""


class _Agent(AgentSSH):
    """paramiko's own Agent knows only SSH_AUTH_SOCK, and waits for ever."""

    def __init__(self, path: str | None, limit_s: float) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX) if path else None
        if path and self._socket:
            self._socket.settimeout(limit_s)
            with suppress(OSError, SSHException):  # A stale socket is common, and key files may still do.
                self._socket.connect(path)
                self._connect(self._socket)  # type: ignore[attr-defined]

    def signers(self) -> dict[bytes, PKey]:
        for key in self.get_keys():
            # With it, paramiko asks the agent for a certificate's bare key instead.
            key.inner_key = None  # type: ignore[attr-defined]
        return {key.blob: key for key in self.get_keys()}

    def close(self) -> None:
        if self._socket:
            self._socket.close()


class _Offer(PKey):
    """A public key or certificate, with the file key or agent key that signs for it."""

    def __init__(self, blob: bytes, signer: PKey) -> None:
        self.public_blob = PublicBlob(Message(blob).get_text(), blob)
        self._signer = signer

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> Message:
        return self._signer.sign_ssh_data(data, algorithm)


class Credentials:
    def __init__(self, switch_password: str | None, limit_s: float) -> None:
        self._password = switch_password
        self._limit_s = limit_s
        self._lock = Lock()
        self._private: dict[str, PKey | None] = {}
        self._public: dict[str, tuple[bytes, bytes] | None] = {}

    def log_in(self, transport: Transport, target: Target, *, switch: bool) -> None:
        password = self._password if switch else None
        wanted: list[str] = []
        with closing(_Agent(target.agent, self._limit_s)) as agent:
            attempts: list[PKey | str] = [*self._offers(target, agent.signers())]
            if password:
                attempts.insert(_KEYS_BEFORE_PASSWORD, password)
            for attempt in attempts:
                # A server that has had enough hangs up, which also comes as an SSHException.
                with suppress(SSHException):
                    if isinstance(attempt, str):
                        _give_password(transport, target.user, attempt)
                    else:
                        wanted = transport.auth_publickey(target.user, attempt)
                if transport.is_authenticated():
                    return
        refused = f"{target.name} refused the login as {target.user}"
        if switch:
            advice = f"set {PASSWORD_VARIABLE} or pass --ask-switch-password"
            if password:
                raise PasswordRefusedError(f"{refused} with the password given; check ssh.switch_user, and {advice}")
            raise SshError(f"{refused}; {advice}")
        if wanted:
            raise SshError(f"{refused}: after the key it wants {' or '.join(wanted)}; run rackcheck on that side of it")
        for path in target.identity_files:
            if self._private[path] is None and Path(path).exists():
                raise SshError(f"{refused}; check the user, and if {path} has a passphrase, load it with ssh-add")
        raise SshError(f"{refused}; check the user, and that your key is in the account's authorized_keys")

    def _offers(self, target: Target, held: dict[bytes, PKey]) -> Iterator[PKey]:
        """Certificates first, then the keys that the configuration names, then the rest of the agent's."""
        signers = dict(held)
        named = []
        with self._lock:
            for path in target.identity_files:
                if private := self._private_key(path):
                    signers[private.asbytes()] = private
                    named.append(private.asbytes())
                elif public := self._public_key(f"{path}.pub") or self._public_key(path):
                    named.append(public[0])
            paths = (*target.certificate_files, *(f"{path}-cert.pub" for path in target.identity_files))
            certificates = dict(filter(None, map(self._public_key, paths)))
        for blob in dict.fromkeys((*certificates, *named, *(() if target.identities_only else held))):
            if signer := signers.get(certificates.get(blob, blob)) or signers.get(blob):
                yield _Offer(blob, signer)

    def _private_key(self, path: str) -> PKey | None:
        if path not in self._private:
            try:
                self._private[path] = PKey.from_path(path)
            except Exception:  # Missing, locked, or held by a token: each raises its own type, which varies by version.
                self._private[path] = None
        return self._private[path]

    def _public_key(self, path: str) -> tuple[bytes, bytes] | None:
        """What the file holds, and the bare key in it if paramiko knows its type. An agent can sign for others."""
        if path not in self._public:
            self._public[path] = None
            with suppress(OSError, ValueError, SSHException, UnknownKeyType):
                found = PublicBlob.from_file(path)
                self._public[path] = found.key_blob, found.key_blob
                bare = PKey.from_type_string(found.key_type.removesuffix("-cert-v01@openssh.com"), found.key_blob)
                self._public[path] = found.key_blob, bare.asbytes()
        return self._public[path]


def _give_password(transport: Transport, user: str, password: str) -> None:
    answers = [password]

    def answer(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
        # Only once: a second prompt is a one-time code, or a new switch asking for a new password.
        if len(prompts) > len(answers):
            raise AuthenticationException
        return [answers.pop() for _ in prompts]

    try:
        transport.auth_password(user, password, fallback=False)
    except BadAuthenticationType as refusal:
        if "keyboard-interactive" in refusal.allowed_types:
            transport.auth_interactive(user, answer)
