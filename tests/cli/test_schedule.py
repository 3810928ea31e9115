import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rackcheck.cli import main
from rackcheck.sim.sites import simulated_site
from tests.support.programs import require

AWKWARD = """it's "50%" $HOME"""
TABLE = """#!/bin/sh
[ -e "$HOME/broken" ] && { echo "permission denied" >&2; exit 1; }
[ "$1" = - ] && exec cat >"$HOME/table"
cat "$HOME/table" 2>/dev/null || { echo "no crontab for me" >&2; exit 1; }
"""
SYSTEMCTL = '#!/bin/sh\necho "$*" >>"$HOME/calls"\n'


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """With stand-ins for every program that installs something. Its path is short, as cron's line must be."""
    home = tmp_path_factory.mktemp("h")
    (home / "bin").mkdir()
    for name, text in {"crontab": TABLE, "scrontab": TABLE, "systemctl": SYSTEMCTL}.items():
        (home / "bin" / name).write_text(text)
        (home / "bin" / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/bin:.:/usr/bin:/bin")
    for name in ("XDG_CONFIG_HOME", "LD_LIBRARY_PATH", "PYTHONPATH", "SLURM_CONF"):
        monkeypatch.delenv(name, raising=False)
    (home / AWKWARD).mkdir()
    monkeypatch.chdir(home / AWKWARD)
    return home


@pytest.fixture
def schedule(home, monkeypatch, capsys):
    def call(*words, name="hall-a", faults=(), program="pytest"):
        Path("site.toml").write_text(simulated_site(1, faults=faults, name=name))
        monkeypatch.setattr(sys, "argv", [program, "schedule", "--site", "site.toml", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code, *capsys.readouterr())

    return call


def run_entry(entry, cron=True):
    """Cron ends the command at a bare %, and takes the backslash from the others."""
    [line] = [line for line in entry.splitlines() if not line.startswith("#")]
    command = line.split(" ", 5)[5]
    command = re.split(r"(?<!\\)%", command)[0].replace(r"\%", "%") if cron else command
    return subprocess.run(["/usr/bin/env", "-i", "/bin/sh", "-c", command], cwd="/", capture_output=True, text=True)


def test_the_cron_line_runs_a_night_in_silence_until_it_cannot(schedule):
    _, entry, _ = schedule("--kind", "cron", "--at", "3:05", faults=["nvlink-down:r01-t07/gpu2/link11"])
    assert "\n5 3 * * * " in entry
    done = run_entry(entry)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    [results] = [json.loads(path.read_text()) for path in Path("runs").glob("*/results.json")]
    assert (results["profile"], results["verdict"]) == ("nightly", "rejected")
    assert "Report: " in Path("runs/nightly.log").read_text()

    Path("site.toml").unlink()
    done = run_entry(entry)
    assert done.returncode == 2
    assert "could not run" in done.stdout
    assert "site.toml: cannot be read" in done.stdout


@pytest.mark.parametrize("kind", ["cron", "scrontab"])
def test_the_command_gets_its_environment_and_the_secrets_file(schedule, home, monkeypatch, kind):
    Path("rackcheck").write_text('#!/bin/sh\nprintf "%s\\n" "$@" "$PATH" "$SLURM_CONF" "$HOOK"; exit 3\n')
    Path("rackcheck").chmod(0o755)
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    monkeypatch.setenv("RACKCHECK_SWITCH_PASSWORD", "hunter2")
    _, entry, advice = schedule("--kind", kind, program="./rackcheck")
    secrets = Path(re.search(r"lines in (.*\.env)", advice)[1])
    secrets.parent.mkdir(parents=True)
    secrets.write_text("HOOK='a b'\n")
    assert run_entry(entry, cron=kind == "cron").returncode == 0
    here = home / AWKWARD
    assert Path("runs/nightly.log").read_text().splitlines() == [
        *("run", "--site", f"{here}/site.toml", "--profile", "nightly"),
        *(f"{home}/bin:/usr/bin:/bin", f"{here}/slurm.conf", "a b"),
    ]
    assert "hunter2" not in entry + advice


def test_scrontab_asks_for_one_cpu_away_from_the_trays(schedule):
    _, entry, _ = schedule("--kind", "scrontab", "--partition", "cpu")
    options = set(re.findall(r"^#SCRON (.*)", entry, re.M))
    assert {"--ntasks=1", "--cpus-per-task=1", "--partition=cpu", "--exclude=r01-t[01-18]", "--time=120"} <= options
    assert not re.search(r"\$\w", entry)


@pytest.mark.parametrize("program", ["pytest", "./rackcheck"])
def test_systemd_accepts_the_installed_units(schedule, home, program):
    Path("rackcheck").touch(0o755)
    _, printed, _ = schedule(name="Hall A/1", program=program)
    assert not (home / ".config").exists()
    assert schedule("--install", name="Hall A/1", program=program)[0] == 0
    service, timer = sorted((home / ".config/systemd/user").iterdir())
    assert service.read_text() in printed
    assert r"""it's \"50%%\" $$HOME/site.toml" --profile nightly""" in service.read_text()
    assert f"--user enable {timer.name}\n" in (home / "calls").read_text()
    done = subprocess.run(
        [require("systemd-analyze"), "verify", service, timer], capture_output=True, text=True, cwd=home
    )
    assert done.returncode == 0
    assert "rackcheck" not in done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["cron", "scrontab"])
def test_install_replaces_only_this_sites_entry(schedule, home, kind):
    assert schedule("--kind", kind, "--install")[0] == 0
    mine = b"# caf\xe9\n0 1 * * * backup\n"
    (home / "table").write_bytes((home / "table").read_bytes() + mine)
    schedule("--kind", kind, "--install", name="hall-a-2")
    schedule("--kind", kind, "--install", "--at", "04:30")
    entries = schedule("--kind", kind, "--at", "04:30")[1], schedule("--kind", kind, name="hall-a-2")[1]
    assert (home / "table").read_bytes() == entries[0].encode() + mine + entries[1].encode()


@pytest.mark.parametrize("trouble", ["unreadable", "no end marker"])
def test_a_table_in_doubt_is_left_alone(schedule, home, trouble):
    table = "# BEGIN rackcheck-nightly-hall-a.simulated\n" * (trouble != "unreadable") + "0 1 * * * backup\n"
    (home / "table").write_text(table)
    if trouble == "unreadable":
        (home / "broken").touch()
    assert schedule("--kind", "cron", "--install")[0] == 2
    assert (home / "table").read_text() == table


@pytest.mark.parametrize(
    ("words", "library_path", "said"),
    [
        (["--at", "24:00"], "", "24-hour clock"),
        (["--partition", "cpu"], "", "add --kind scrontab"),
        (["--kind", "scrontab", "--partition", "a b"], "", "not the name of a Slurm partition"),
        (["--kind", "cron"], "/lib" * 300, "cron reads 998"),
        (["--kind", "cron"], "/a\\b", "backslash"),
        ([], "/a\nb", "no schedule can carry"),
    ],
)
def test_refusals(schedule, monkeypatch, words, library_path, said):
    monkeypatch.setenv("LD_LIBRARY_PATH", library_path)
    code, entry, message = schedule(*words)
    assert (code, entry) == (2, "")
    assert said in message
