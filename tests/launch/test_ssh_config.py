"""What rackcheck takes from an ssh configuration, and the parts of paramiko that it reaches into."""

import getpass

import paramiko
import pytest

from rackcheck.launch.ssh.config import SshConfig, SshError
from tests.support.programs import require

CONFIG = """
# Comment
Host r01-* !r01-t07
    Include {folder}/racks.d/*.conf {folder}/missing
    IdentityFile ~/.ssh/rack_%h
Host r01-t07 Login
    HostName=%h.MGMT.example   # A comment after a value
    hostkeyalias Shared
    ProxyCommand nc -x proxy:1080 %h %p
Match host *.mgmt.example !originalhost login
    User = tech
    IdentitiesOnly yes
Match user tech,ops localuser *
    Port 2200
    CertificateFile "{folder}/my cert.pub"
Host r02-*
    ProxyJump ops@Login:2022,inner
Host r03-*
    ProxyJump none
    IdentityAgent none
Host r0?-*
    ProxyJump inner
    UserKnownHostsFile {folder}/a {folder}/%n
    HashKnownHosts yes
Match all
    IdentityFile {folder}/%r@%p
"""
INCLUDED = "Port 2201\nHost r01-t01 r02-t01\n  User ops\n  HostName 10.0.0.1\n"


def read(folder, text):
    (folder / "config").write_text(text)
    return SshConfig(str(folder / "config"))


@pytest.fixture
def config(tmp_path):
    (tmp_path / "racks.d").mkdir()
    (tmp_path / "racks.d/r01.conf").write_text(INCLUDED)
    return read(tmp_path, CONFIG.format(folder=tmp_path))


def test_includes_matches_and_tokens_are_followed(config, tmp_path):
    tray, renamed = config.resolve("r01-t01"), config.resolve("r01-t07")
    assert (tray.hostname, tray.port, tray.user, tray.jump.name) == ("10.0.0.1", 2201, "ops", "inner")
    assert tray.identity_files[-1] == f"{tmp_path}/ops@2201"
    assert tray.user_known_hosts == (f"{tmp_path}/a", f"{tmp_path}/r01-t01")
    assert (renamed.user, renamed.key_alias, renamed.identities_only) == ("tech", "shared", True)
    assert renamed.certificate_files == (f"{tmp_path}/my cert.pub",)
    assert (config.resolve("r03-t01").jump, config.resolve("r03-t01").agent) == (None, None)


def test_a_chain_starts_at_its_first_hop(config):
    last = config.resolve("r02-t01").jump
    assert (last.name, last.jump.name, last.jump.user, last.jump.port) == ("inner", "Login", "ops", 2022)
    assert last.jump.proxy_command == "nc -x proxy:1080 login.mgmt.example 2022"


@pytest.mark.parametrize("condition", ["Host a", 'Match exec "test %n = a"'])
def test_whose_user_wins(tmp_path, condition):
    require("ssh")
    config = read(tmp_path, f"{condition}\n  User configured\n")
    assert config.resolve("a", "given", "admin").user == "given"
    assert config.resolve("a", None, "admin").user == "configured"
    assert config.resolve("b", None, "admin").user == "admin"
    assert config.resolve("b").user == getpass.getuser()


def test_a_configuration_that_names_the_local_user_wins_too(tmp_path):
    config = read(tmp_path, f"Host a\n  User {getpass.getuser()}\n")
    assert config.resolve("a", None, "admin").user == getpass.getuser()


def test_paramiko_has_the_private_members_that_are_used():
    for name in ("_channel_handler_table", "_send_user_message", "_preferred_ciphers"):
        assert hasattr(paramiko.Transport, name)
    assert callable(paramiko.Channel._handle_request)
    assert callable(paramiko.agent.AgentSSH._connect)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Port many", "(?i)bad port"),
        ('User "open', "line 1"),
        ("ProxyJump a", "loop"),
        ("Include {folder}/config", "(?i)too many recursive"),
        ("Match nonsense x", "Match"),
    ],
)
def test_a_bad_configuration_is_explained(tmp_path, text, message):
    with pytest.raises(SshError, match=message):
        read(tmp_path, text.format(folder=tmp_path)).resolve("a")


def test_a_missing_configuration_is_explained(tmp_path):
    with pytest.raises(SshError, match=r"check ssh\.config"):
        SshConfig(str(tmp_path / "missing"))
