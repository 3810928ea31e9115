"""SshPool against real OpenSSH servers: commands, deadlines and connections."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Event

import pytest

from rackcheck.launch.ssh import connections, transport
from rackcheck.launch.ssh.pool import SshPool
from rackcheck.model.site import Ssh
from rackcheck.model.step import Exit, ExitReason, Output
from tests.support.sshd import sshd_lab, wait_until

TRAYS = [f"r01-t{tray:02}" for tray in range(1, 19)]
TRAY, DEAD = TRAYS[0], "r01-t19"
OK = Exit(ExitReason.EXITED, 0)
AMPLE_S = 60


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    own = {TRAY: {"SLOT": 'the "first"'}}
    with sshd_lab(tmp_path_factory.mktemp("lab"), TRAYS, {"SLOT": "other"}, host_env=own, dead=[DEAD]) as lab:
        yield lab


def pool_of(lab, **settings):
    return closing(SshPool(Ssh(**{"config": str(lab.config), "connect_seconds": AMPLE_S, **settings})))


@pytest.fixture
def pool(lab):
    with pool_of(lab) as pool:
        yield pool


def run(pool, line, limit_s=AMPLE_S, stop=None, **options):
    return pool.run_each({TRAY: line}, limit_s, stop or Event(), **options)[TRAY]


def meet(folder, count):
    """A command that ends only once `count` of them have started."""
    return f"mktemp -p {folder} >/dev/null; until [ $(ls {folder} | wc -l) -ge {count} ]; do sleep 0.2; done"


def until_term(folder):
    return f"trap 'echo bye; touch {folder}/term; exit' TERM; touch {folder}/up; for i in $(seq 600); do sleep .1; done"


def test_a_dead_tray_costs_only_its_own_result(pool):
    outputs = pool.run_each(dict.fromkeys([DEAD, *TRAYS], "echo $TRAY"), AMPLE_S, Event())
    dead = outputs.pop(DEAD).exit
    assert outputs == {tray: Output(OK, f"{tray}\n") for tray in TRAYS}
    assert dead.ending is ExitReason.NOT_STARTED
    assert DEAD in dead.note and "powered on" in dead.note


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("echo out; echo err >&2; exit 3", Output(Exit(ExitReason.EXITED, 3), "out\n", "err\n")),
        ("cat; echo $SLOT", Output(OK, 'the "first"\n')),
        (r"printf 'a\377b'", Output(OK, "a\ufffdb")),
        ("kill -KILL $$", Output(Exit(ExitReason.EXITED, 137))),
    ],
)
def test_what_a_command_gives_back(pool, line, expected, together):
    assert run(pool, line, together=together) == expected


def test_megabytes_on_both_streams(pool):
    output = run(pool, "yes e | head -c 6000000 >&2; yes o | head -c 6000000; yes e | head -c 3000000 >&2")
    assert (output.exit, len(output.stdout), len(output.stderr)) == (OK, 6_000_000, 9_000_000)
    assert (set(output.stdout), set(output.stderr)) == (set("o\n"), set("e\n"))


@pytest.mark.parametrize("line", ["echo so far; sleep 10", "while echo so far; do sleep 0.05; done"])
def test_a_hung_or_trickling_command_times_out_and_keeps_its_output(pool, line):
    output = run(pool, line, limit_s=1.5)
    assert output.exit.ending is ExitReason.TIMED_OUT
    assert output.stdout.startswith("so far\n")
    assert run(pool, "true").exit == OK


def test_a_connection_outlives_new_key_exchanges(tmp_path):
    with sshd_lab(tmp_path, [TRAY], settings="RekeyLimit 256K") as lab, pool_of(lab) as pool:
        output = run(pool, "head -c 5000000 /dev/zero")
    assert (output.exit, len(output.stdout)) == (OK, 5_000_000)


def test_a_connection_is_reused(lab, pool):
    before = lab.connections(TRAY)
    assert [run(pool, "true").exit for _ in range(15)] == [OK] * 15
    assert lab.connections(TRAY) == before + 1


def test_the_least_recently_used_connection_is_closed(lab, pool, monkeypatch):
    monkeypatch.setattr(connections, "MAX_IDLE", 2)
    a, b, c = TRAYS[:3]
    before = {tray: lab.connections(tray) for tray in (a, b, c)}
    for tray in (a, b, a, c, a, b):
        assert pool.run_each({tray: "true"}, AMPLE_S, Event())[tray].exit == OK
    assert {tray: lab.connections(tray) - before[tray] for tray in before} == {a: 1, b: 2, c: 1}


def test_a_dropped_connection_interrupts_and_is_made_again(pool):
    assert run(pool, "kill -KILL $PPID").exit.ending is ExitReason.INTERRUPTED
    os.kill(int(run(pool, "echo $PPID").stdout), signal.SIGKILL)
    assert run(pool, "true").exit == OK


def test_the_fan_out_is_shared_by_all_callers(lab, tmp_path):
    line = f"touch {tmp_path}/$TRAY; sleep 0.2; ls {tmp_path} | wc -l; rm {tmp_path}/$TRAY"
    racks = [dict.fromkeys(TRAYS[start : start + 2], line) for start in (0, 2, 4)]
    with pool_of(lab, fan_out=2) as pool, ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda rack: pool.run_each(rack, AMPLE_S, Event()), racks))
    assert max(int(output.stdout) for outputs in results for output in outputs.values()) <= 2


def test_commands_that_need_each_other_exceed_the_fan_out(lab, tmp_path):
    with pool_of(lab, fan_out=2) as pool:
        outputs = pool.run_each(dict.fromkeys([*TRAYS[:5], DEAD], meet(tmp_path, 5)), AMPLE_S, Event(), together=True)
    assert outputs.pop(DEAD).exit.ending is ExitReason.NOT_STARTED
    assert [output.exit for output in outputs.values()] == [OK] * 5


@pytest.mark.parametrize("together", [False, True])
def test_stop_interrupts_running_and_waiting_commands(lab, tmp_path, together):
    stop = Event()
    line = until_term(tmp_path) if together else f"touch {tmp_path}/up; while echo; do sleep 0.1; done"
    with pool_of(lab, fan_out=1) as pool, ThreadPoolExecutor(1) as caller:
        result = caller.submit(pool.run_each, dict.fromkeys(TRAYS[:3], line), AMPLE_S, stop, together=together)
        wait_until((tmp_path / "up").exists)
        stop.set()
        assert [output.exit.ending for output in result.result().values()] == [ExitReason.INTERRUPTED] * 3
    assert (tmp_path / "term").exists() == together


def test_a_closed_pool_runs_nothing(pool):
    pool.close()
    assert run(pool, "true").exit.ending is ExitReason.INTERRUPTED
    assert pool.shell(TRAY).run(["true"], AMPLE_S, Event()).exit.ending is ExitReason.INTERRUPTED


@pytest.fixture
def mute(lab, tmp_path):
    """A server that accepts and says nothing, and a configuration in which it is the first tray."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        config = tmp_path / "config"
        config.write_text(f"HostName 127.0.0.1\nPort {server.getsockname()[1]}\nInclude {lab.config}\n")
        yield server, str(config)


def test_a_mute_server_is_given_up_on_and_then_left_alone(lab, mute):
    server, config = mute
    with pool_of(lab, config=config, connect_seconds=1) as pool:
        first, second = run(pool, "true").exit, run(pool, "true").exit
    assert first == second and first.ending is ExitReason.NOT_STARTED
    assert "connect_seconds" in first.note
    server.setblocking(False)
    server.accept()[0].close()
    with pytest.raises(BlockingIOError):
        server.accept()


def test_paramiko_prints_nothing(mute):
    # In a process of its own, because pytest's log handler would hide it.
    script = (
        "import sys, threading; from rackcheck.launch.ssh.pool import SshPool; from rackcheck.model.site import Ssh\n"
        "pool = SshPool(Ssh(config=sys.argv[1], connect_seconds=0.1))\n"
        "print(pool.run_each({'t': 'true'}, 9, threading.Event())['t'].exit.ending)"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script, mute[1]], capture_output=True, text=True, cwd=root, timeout=60)
    assert (done.stdout, done.stderr) == ("not-started\n", "")


def test_the_login_shell_keeps_arguments_and_streams_apart(pool):
    argv = ["sh", "-c", 'readlink /proc/self/fd/0; echo "$1" >&2; exit 4', "sh", "it's $HOME; *"]
    expected = Output(Exit(ExitReason.EXITED, 4), "/dev/null\n", "it's $HOME; *\n")
    assert pool.shell(TRAY).run(argv, AMPLE_S, Event()) == expected
    assert pool.shell(TRAY).run(["no-such-program"], AMPLE_S, Event()).exit == Exit(ExitReason.EXITED, 127)


@pytest.mark.parametrize(("max_sessions", "count"), [(10, 25), (1, 4)])
def test_the_login_shell_runs_more_commands_than_a_connection_takes(tmp_path, max_sessions, count):
    (met := tmp_path / "met").mkdir()
    with (
        sshd_lab(tmp_path, ["login"], settings=f"MaxSessions {max_sessions}\nMaxStartups 2") as lab,
        pool_of(lab, fan_out=1) as pool,
        ThreadPoolExecutor(count) as callers,
    ):
        argv = ["sh", "-c", meet(met, count)]
        calls = [callers.submit(pool.shell("login").run, argv, AMPLE_S, Event()) for _ in range(count)]
        assert [call.result().exit for call in calls] == [OK] * count


def test_the_login_shell_sends_term_at_the_deadline(pool, tmp_path):
    output = pool.shell(TRAY).run(["sh", "-c", until_term(tmp_path)], 1.5, Event())
    assert (output.exit.ending, output.stdout) == (ExitReason.TIMED_OUT, "bye\n")


@pytest.mark.parametrize("cause", ["stop", "lost link"])
def test_the_login_shell_sends_term_when_interrupted(pool, tmp_path, cause):
    stop = Event()
    script = until_term(tmp_path).replace("echo bye; ", "")
    with ThreadPoolExecutor(1) as caller:
        call = caller.submit(pool.shell(TRAY).run, ["sh", "-c", script], AMPLE_S, stop)
        wait_until((tmp_path / "up").exists)
        (stop.set if cause == "stop" else pool.close)()
        assert call.result().exit.ending is ExitReason.INTERRUPTED
    wait_until((tmp_path / "term").exists)


def test_a_frozen_login_node_is_noticed_and_a_quiet_one_is_not(lab, monkeypatch):
    keep_watch = transport.Transport.keep_watch

    def watch_closely(transport):
        # A short connect_seconds would do the same, but could fail the login on a busy machine.
        transport.wire._patience_s = 0.1
        keep_watch(transport)

    monkeypatch.setattr(transport.Transport, "keep_watch", watch_closely)
    with pool_of(lab) as pool:
        shell = pool.shell(TRAY)
        quiet = shell.run(["sh", "-c", "sleep 4; echo $PPID"], AMPLE_S, Event())
        assert quiet.exit == OK
        try:
            frozen = shell.run(["sh", "-c", "kill -STOP $PPID"], AMPLE_S, Event())
        finally:
            os.kill(int(quiet.stdout), signal.SIGCONT)
    assert frozen.exit.ending is ExitReason.INTERRUPTED
    assert f"{TRAY} stopped answering" in frozen.exit.note
