"""SshPool against real OpenSSH servers: host keys, logins and proxies."""

import logging
import os
import shutil
import subprocess
from contextlib import closing
from threading import Event

import pytest

from rackcheck.launch.ssh.pool import HOST_KEY_CHANGED, PASSWORD_VARIABLE, SshPool
from rackcheck.model.site import Ssh
from rackcheck.model.step import ExitReason
from tests.support.programs import require
from tests.support.sshd import make_key, public_key, sshd_lab, wait_until

TRAYS = [f"r01-t{tray:02}" for tray in range(1, 13)]
TRAY, DEAD, SWITCH = TRAYS[0], "r01-t19", "r01-s01"
PLAIN_KEY = "-oHostKeyAlgorithms=ssh-ed25519"
"""Without it, ssh picks the lab's certificate, whose authority it does not know."""


def keygen(*arguments):
    subprocess.run([require("ssh-keygen"), "-q", *arguments], check=True, capture_output=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Each host also has an ECDSA key, with a certificate that names `certified`. `ca` signs users and hosts."""
    folder = tmp_path_factory.mktemp("lab")
    ca, second = make_key(folder / "ca"), make_key(folder / "second_key", "ecdsa")
    keygen("-s", ca, "-I", "host", "-h", "-n", "certified", f"{second}.pub")
    settings = f"TrustedUserCAKeys {ca}.pub\nHostKey {second}\nHostCertificate {second}-cert.pub"
    with sshd_lab(folder, [*TRAYS, "outer", "inner"], dead=[DEAD], settings=settings) as lab:
        yield lab


@pytest.fixture
def ask(lab, tmp_path):
    """Asks hosts their names, with `lines` ahead of the lab's configuration. A failure gives its note instead."""

    def ask(lines="", hosts=(TRAY,), *, own_key=True, **options):
        base = tmp_path / "base.conf"
        base.write_text(lab.config.read_text().replace("IdentityFile", "IdentityFile" if own_key else "#"))
        (tmp_path / "config").write_text(f"{lines}\nHost *\nInclude {tmp_path}/*.conf\n")
        with closing(SshPool(Ssh(config=str(tmp_path / "config"), connect_seconds=60), **options)) as pool:
            outputs = pool.run_each(dict.fromkeys(hosts, "printf $TRAY"), 60, Event())
        assert all(output.stdout or output.exit.ending is ExitReason.NOT_STARTED for output in outputs.values())
        return " ".join(output.stdout or output.exit.note for output in outputs.values())

    return ask


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known_hosts"


def test_an_unknown_key_is_refused(ask, known):
    note = ask(f"UserKnownHostsFile {known}\nStrictHostKeyChecking no")
    assert "--trust-new-hosts" in note and HOST_KEY_CHANGED not in note
    assert not known.exists()


@pytest.mark.parametrize("hashed", ["no", "yes"])
def test_first_contact_is_recorded_as_openssh_would(ask, known, tmp_path, hashed):
    known.write_text("# no newline after this")
    lines = f"UserKnownHostsFile {known}\nHashKnownHosts {hashed}"
    assert ask(lines, TRAYS[:2], trust_new_hosts=True) == ask(lines, TRAYS[:2]) == " ".join(TRAYS[:2])
    assert known.read_text().count("|1|") == (2 if hashed == "yes" else 0)
    argv = [require("ssh"), "-F", tmp_path / "config", PLAIN_KEY, TRAY, "true"]
    assert subprocess.run(argv, stdin=subprocess.DEVNULL, timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("text", "alias", "expected"),
    [
        ("[127.1.0.*]:* {key}", "", TRAY),
        ("127.1.0.1 {key}", "", TRAY),
        ("{label} {second}", "", TRAY),
        ("{label} {ca}\n{label} {key}", "", TRAY),
        ("nonsense\n|1|x y z\n@revoked * {ca}\n@cert-authority *.example {ca}\n{label} {key}", "", TRAY),
        ("tray {key}", "tray", TRAY),
        ("@cert-authority * {ca}", "certified", TRAY),
        ("@cert-authority * {ca}\n{label} {second}", "", TRAY),
        ("@cert-authority * {ca}", "other", "certificate does not name other"),
        ("@cert-authority * {key}", "certified", "is unknown"),
        ("*,!{label},!127.1.0.1 {key}", "", "is unknown"),
    ],
)
def test_known_hosts_lines(lab, ask, known, text, alias, expected):
    known.write_text(fill(text, lab))
    answer = ask(f"UserKnownHostsFile none\nGlobalKnownHostsFile {known}\n" + (alias and f"HostKeyAlias {alias}"))
    assert answer == TRAY if expected == TRAY else expected in answer


@pytest.mark.parametrize(
    "text",
    [
        "{label} {ca}",
        "{label} ssh-rsa AAAAB3NzaC1yc2E=",
        "{label} {key}\n@revoked * {key}",
        "@cert-authority * {ca}\n@revoked * {ca}",
        "@cert-authority * {ca}\n@revoked * {second}",
    ],
)
def test_a_changed_or_revoked_key_is_never_trusted(lab, ask, known, text):
    known.write_text(fill(text, lab))
    assert HOST_KEY_CHANGED in ask(f"UserKnownHostsFile {known}", trust_new_hosts=True)
    assert known.read_text() == fill(text, lab)


def fill(text, lab):
    keys = {"key": "host_key", "second": "second_key", "ca": "ca"}
    return text.format(label=lab.label(TRAY), **{name: public_key(lab.folder / file) for name, file in keys.items()})


@pytest.mark.parametrize(("signing", "expected"), [(["-h", "-V", "-2d:-1d"], "expired"), ([], "is unknown")])
def test_an_expired_or_user_certificate_does_not_vouch_for_a_host(tmp_path, signing, expected):
    ca, key = make_key(tmp_path / "ca"), make_key(tmp_path / "host_key")
    keygen("-s", ca, "-I", "host", "-n", "127.1.0.1", *signing, f"{key}.pub")
    with sshd_lab(tmp_path, [TRAY], settings=f"HostCertificate {key}-cert.pub") as lab:
        lab.known_hosts.write_text(f"@cert-authority * {public_key(ca)}\n")
        with closing(SshPool(Ssh(config=str(lab.config)))) as pool:
            assert expected in pool.run_each({TRAY: "true"}, 60, Event())[TRAY].exit.note


def test_one_connection_to_a_jump_host_serves_every_tray(lab, ask):
    before = lab.connections("outer")
    answer = ask("Host r01-*\nProxyJump outer", [*TRAYS, DEAD])
    assert answer.startswith(f"{' '.join(TRAYS)} the jump host outer cannot connect to {DEAD}")
    assert lab.connections("outer") == before + 1


@pytest.mark.parametrize("lines", ["ProxyJump outer,inner", "ProxyJump inner\nHost inner\nProxyJump outer"])
def test_a_chain_of_jump_hosts(lab, ask, lines):
    before = [lab.connections("outer"), lab.connections("inner")]
    assert ask(f"Host r01-*\n{lines}", TRAYS[:2]) == " ".join(TRAYS[:2])
    assert [lab.connections("outer") - 1, lab.connections("inner") - 1] == before


def test_a_dead_jump_host_is_named(ask):
    assert f"through its jump host: cannot connect to {DEAD}" in ask(f"Host {TRAY}\nProxyJump {DEAD}")


def test_a_proxy_command_does_not_see_the_switch_password(lab, ask, tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "secret")
    proxy = f"sh -c 'env >{tmp_path}/env; exec {require('ssh')} -F {lab.config} {PLAIN_KEY} -W %h:%p outer'"
    assert ask(f"ProxyCommand {proxy}") == TRAY
    assert PASSWORD_VARIABLE not in (tmp_path / "env").read_text()


def test_a_proxy_command_that_fails_is_named(ask, monkeypatch):
    monkeypatch.setattr("rackcheck.launch.ssh.connections._BACK_OFF_S", (0,))
    assert "check its ProxyCommand" in ask("ProxyCommand false")


@pytest.fixture
def agent(tmp_path_factory):
    """Starts an empty agent. Gives a function that adds a key, and returns the agent's socket."""
    path = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen([require("ssh-agent"), "-D", "-a", path], stdout=subprocess.PIPE) as process:
        wait_until(path.exists)

        def add(key):
            environment = {**os.environ, "SSH_AUTH_SOCK": str(path)}
            subprocess.run([require("ssh-add"), "-q", key], env=environment, check=True)
            return path

        yield add
        process.terminate()


def test_keys_in_an_agent(lab, ask, agent, tmp_path, monkeypatch):
    path = agent(lab.client_key)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    missing = f"IdentityFile {tmp_path}/missing"
    assert ask(f"{missing}\nIdentityAgent SSH_AUTH_SOCK", own_key=False) == TRAY
    assert "authorized_keys" in ask(f"{missing}\nIdentityAgent {path}\nIdentitiesOnly yes", own_key=False)
    assert ask(f"IdentityFile {lab.client_key}.pub\nIdentityAgent {path}\nIdentitiesOnly yes", own_key=False) == TRAY
    assert ask(f"IdentityAgent {tmp_path}/stale") == TRAY


def test_a_locked_key_says_to_use_the_agent(ask, tmp_path):
    keygen("-t", "ed25519", "-a", "1", "-N", "passphrase", "-f", tmp_path / "locked")
    assert "ssh-add" in ask(f"IdentityFile {tmp_path}/locked", own_key=False)


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_user_certificates(lab, ask, agent, tmp_path, kind):
    key = tmp_path / "key"
    keygen("-t", kind, "-b", "2048", "-N", "", "-f", key)
    user = subprocess.check_output(["id", "-un"], text=True).strip()
    keygen("-s", lab.folder / "ca", "-I", "user", "-n", user, f"{key}.pub")
    assert ask(f"IdentityFile {key}", own_key=False) == TRAY
    assert ask(f"IdentityFile {tmp_path}/missing\nIdentityAgent {agent(key)}", own_key=False) == TRAY
    shutil.move(f"{key}-cert.pub", tmp_path / "elsewhere")
    assert ask(f"IdentityFile {key}\nCertificateFile {tmp_path}/elsewhere", own_key=False) == TRAY
    assert "refused the login" in ask(f"IdentityFile {key}", own_key=False)


@pytest.fixture(scope="module", params=[False, True], ids=["password", "keyboard-interactive"])
def switch_lab(tmp_path_factory, request):
    with sshd_lab(tmp_path_factory.mktemp("switch"), [], switches=[SWITCH], interactive=request.param) as lab:
        yield lab


def on_switch(lab, password, *, lines="", switches=True, times=1, **settings):
    config = lab.folder / "own_config"
    config.write_text(f"{lines}\nHost *\nInclude {lab.config}\n")
    with closing(SshPool(Ssh(config=str(config), **settings), switch_password=password)) as pool:
        outputs = [pool.run_each({SWITCH: "echo $USER"}, 60, Event(), switches=switches) for _ in range(times)]
    return outputs[-1][SWITCH]


def test_a_switch_takes_the_password_even_among_many_keys(switch_lab, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "paramiko")
    lines = "".join(f"IdentityFile {make_key(tmp_path / str(number))}\n" for number in range(7))
    assert on_switch(switch_lab, switch_lab.password, lines=lines, user="someone").stdout == "admin\n"
    assert switch_lab.password not in caplog.text


@pytest.mark.parametrize("password", [None, "not-this-one"])
def test_a_switch_that_refuses_is_tried_once(switch_lab, password):
    before = switch_lab.connections(SWITCH)
    ended = on_switch(switch_lab, password, times=3).exit
    assert ended.ending is ExitReason.NOT_STARTED
    assert PASSWORD_VARIABLE in ended.note and "--ask-switch-password" in ended.note
    assert "not-this-one" not in ended.note
    assert switch_lab.connections(SWITCH) == before + 1


def test_the_password_is_not_offered_to_a_tray_or_a_jump_host(switch_lab):
    as_tray = on_switch(switch_lab, switch_lab.password, switches=False, user="admin")
    assert "refused the login as admin" in as_tray.exit.note
    lines = f"Host {SWITCH}\nProxyJump admin@jump\nHost jump\nHostName {switch_lab.addresses[SWITCH]}"
    assert "jump refused the login as admin" in on_switch(switch_lab, switch_lab.password, lines=lines).exit.note
