"""The Python API, on a small simulated site."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rackcheck
from rackcheck.engine import catalogue
from rackcheck.sdk.limits import gauges
from rackcheck.tools import gpu_query, mlxlink
from tests.release import stored
from tests.support import cli
from tests.support.sites import write_small_site

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text()
OF_A_RUN = ("measurements", "sweeps", "findings", "punch_list", "assets")
OF_A_SITE = ("history", "runs", "status")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return rackcheck.load_site(
        str(write_small_site(tmp_path_factory.mktemp("api"), 2, "nvlink-down:r02-t03/gpu2/link11"))
    )


@pytest.fixture(scope="module")
def run(site):
    return rackcheck.run(site)


def printed_by(run, step, tray):
    text = gzip.decompress((run.path / f"evidence/r01/{step}.1.out.gz").read_bytes()).decode()
    return "".join(line.partition(": ")[2] for line in text.splitlines(True) if line.startswith(f"{tray}: "))


def values(frame, name, where):
    return frame[(frame["name"] == name) & (frame["where"] == where)]["value"].tolist()


def test_the_example_in_the_manual_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_small_site(tmp_path, 1).parent)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    said = capsys.readouterr().out
    assert said.startswith("passed\n")
    assert all(word in said for word in ("/gpu", "lane3", "r01-t04/nic3"))


def test_a_run_opens_as_it_ended(run):
    opened = rackcheck.open_run(run.path)
    assert (opened.verdict, opened.racks["r02"], opened.simulated) == ("rejected", "rejected", True)
    assert opened.punch_list()[["part", "code"]].to_numpy().tolist()[0] == ["r02-t03/gpu2/link11", "nvlink-down"]
    failed = opened.findings().query("status == 'fail' and where == 'r02-t03/gpu2/link11'")
    assert failed[["kind", "rack"]].drop_duplicates().to_numpy().tolist() == [["gpu", "r02"]]
    for name in OF_A_RUN:
        pd.testing.assert_frame_equal(getattr(opened, name)(), getattr(run, name)())


def test_measurements_are_tidy_and_hold_every_sample(run):
    frame = run.measurements()
    assert not frame.duplicated(["name", "where", "channel", "sample"]).any()
    assert frame["value"].notna().all()
    for figure in (each for each in run.results.figures if not each.channel):
        assert values(frame, figure.name, figure.where) == list(figure.samples)
    places = frame.query("rack == 'r01' and kind in ('gpu', 'nic')").groupby("name")["where"].nunique()
    due = set(re.findall(r"`((?:scale-up|links|inventory|soak)\.[a-z-]+)`", PAGE))
    due -= {"scale-up.tray-pairs", "soak.all-reduce", "soak.alltoall"}
    assert {name: places.get(name) for name in due} == dict.fromkeys(due, 16)
    assert values(frame, "soak.all-reduce", "r01")


def test_measurements_are_what_the_tools_printed(run):
    frame, xml = run.measurements(), printed_by(run, "gpu-query", "r01-t02")
    for name, tag in (("inventory.gpu-temperature", "gpu_temp"), ("inventory.gpu-power", "average_power_draw")):
        assert values(frame, name, "r01-t02/gpu3") == [float(re.findall(rf"<{tag}>([\d.]+)", xml)[3])]
    [pci] = run.assets().query("where == 'r01-t02/nic1'")["pci"]
    port = mlxlink.parse_each(printed_by(run, "mlxlink", "r01-t02")).sections[pci].value
    assert values(frame, "links.raw-ber", "r01-t02/nic1") == [port.raw_ber]
    assert values(frame, "links.rx-power", "r01-t02/nic1") == list(port.power[0].lanes_dbm)
    sampled = re.findall(r"rackcheck-sample 3, (\d+), ([\d.]+)", printed_by(run, "soak-1-burn", "r01-t02"))
    # Training is sampled too, and may have been a little hotter.
    for name, column, more in (("soak.gpu-temperature", 0, 2), ("soak.gpu-power", 1, 20)):
        [highest] = values(frame, name, "r01-t02/gpu3")
        assert 0 <= highest - max(float(each[column]) for each in sampled) < more


@pytest.mark.parametrize(
    ("readings", "watts"),
    [
        ("<average_power_draw>180.36 W</average_power_draw><instant_power_draw>9 W</instant_power_draw>", 180.36),
        ("<average_power_draw>N/A</average_power_draw><instant_power_draw>9.00 W</instant_power_draw>", 9),
        ("<power_draw>180.00 W</power_draw>", 180),
        ("<power_draw>GPU is lost</power_draw>", None),
    ],
)
def test_a_gpus_power_is_read_from_each_drivers_form(readings, watts):
    xml = f"<nvidia_smi_log><gpu><gpu_power_readings>{readings}</gpu_power_readings></gpu></nvidia_smi_log>"
    [gpu] = gpu_query.parse(xml).gpus
    assert (gpu.power_w, gpu.temperature_c) == (watts, None)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["r01", "t1/gpu0", "t1/gpu1", "t2/gpu1", "t2/nic0/plane1/lane2"]),
            st.none() | st.floats(-9, 9),
        )
    )
)
def test_packing_values_loses_and_invents_none(read):
    unpacked = [value for packed in gauges("name", "W", read) for value in packed.values()]
    for place in {place for place, _ in read}:
        own = [each[2:] for each in unpacked if "/".join(filter(None, each[:2])) == place]
        assert own == list(enumerate(value for where, value in read if where == place and value is not None))
    assert len(unpacked) == sum(value is not None for _, value in read)


def test_frames_keep_their_documented_columns_and_dtypes_when_empty(run, site, tmp_path):
    nothing = dict.fromkeys(("figures", "gauges", "findings", "diagnoses", "assets"), ())
    bare, new_site = rackcheck.Run(run.path, replace(run.results, **nothing)), write_small_site(tmp_path)
    pairs = {name: (getattr(run, name)(), getattr(bare, name)()) for name in OF_A_RUN}
    pairs |= {name: (getattr(rackcheck, name)(site), getattr(rackcheck, name)(new_site)) for name in OF_A_SITE}
    pairs["compare"] = rackcheck.compare(run, bare), rackcheck.compare(bare, bare)
    for name, (full, empty) in pairs.items():
        assert len(full) and (empty.empty or name == "status"), name
        pd.testing.assert_series_equal(full.dtypes, empty.dtypes)
        assert "object" not in set(map(str, full.dtypes)), name
        documented = re.search(rf"^\| `(?:run\.)?{name}\(.*\| (.*) \|$", PAGE, re.M)[1]
        assert set(re.findall(r"`(\w+)`", documented)) == set(full.columns) - {"run", "simulated"}, name


def test_history_status_and_compare_agree_with_the_commands(run, site):
    listed = json.loads(cli.rackcheck("history", "--site", site.path, "--json").stdout)
    [point] = listed["trends"]["r01"]["scale-up.all-reduce"]
    samples = values(run.measurements(), "scale-up.all-reduce", "r01")
    assert values(rackcheck.history(site, racks="r01"), "scale-up.all-reduce", "r01") == [point["gbyte_s"]]
    assert point["gbyte_s"] == pytest.approx(sum(samples) / len(samples), abs=0.01)
    assert rackcheck.status(site).set_index("name")["stage"]["r02"] == rackcheck.site_status(site).verdict == "rejected"
    assert rackcheck.open_run(rackcheck.runs(site)["folder"][0]).id == run.id

    def altered(**changes):
        figures = tuple(replace(each, samples=(0.9 * each.value,), **changes) for each in run.results.figures)
        return rackcheck.Run(run.path, replace(run.results, figures=figures))

    assert set(rackcheck.compare(run, altered())["change_percent"].round(6)) == {-10}
    assert rackcheck.compare(run, altered(setup="other"))["change_percent"].isna().all()


def test_a_run_in_another_thread_is_silent_and_can_be_stopped_and_resumed(tmp_path, capfd):
    stop, events = Event(), []

    def progress(event):
        events.append(event)
        if any(finding.phase == "inventory" for finding in event.findings):
            stop.set()

    site = write_small_site(tmp_path, 2)
    with ThreadPoolExecutor() as pool:
        cut = pool.submit(rackcheck.run, site, "quick", racks="r01", progress=progress, stop=stop).result()
        whole = pool.submit(rackcheck.resume, cut).result()
    assert (cut.verdict, whole.racks) == ("incomplete", {"r01": "passed"})
    assert events[0].running and {event.folder for event in events} == {whole.path}
    assert capfd.readouterr() == ("", "")


def test_a_run_whose_callback_raises_can_be_resumed(tmp_path):
    with pytest.raises(ZeroDivisionError):
        rackcheck.run(write_small_site(tmp_path, 1), phases="nvlink", out=tmp_path / "run", progress=lambda _: 1 / 0)
    assert rackcheck.resume(str(tmp_path / "run")).verdict == "passed"


def test_a_retest_has_each_sample_once(tmp_path):
    options = {"profile": "quick", "phases": ["inventory", "nvlink", "scale-up"]}
    first = rackcheck.run(write_small_site(tmp_path, 2, "nvlink-down:r02-t03/gpu2/link11"), **options)
    again = rackcheck.retest(first, write_small_site(tmp_path, 2), repairs={"r02-t03": "reseat"})
    frame = again.measurements()
    assert (first.verdict, again.verdict) == ("rejected", "passed")
    assert not frame.duplicated(["name", "where", "channel", "sample"]).any()
    assert frame.query("name == 'scale-up.host-to-gpu' and kind == 'gpu'")["where"].nunique() == 32


def test_bad_input_raises(site, tmp_path):
    for call, words in (
        (lambda: rackcheck.load_site(tmp_path / "none.toml"), "cannot be read"),
        (lambda: rackcheck.open_run(tmp_path), "not a run folder"),
        (lambda: rackcheck.run(site, profile="quik"), "did you mean 'quick'"),
        (lambda: rackcheck.run(site, racks=["r09"]), "r09"),
    ):
        with pytest.raises(rackcheck.InputError, match=words):
            call()


def test_opening_a_run_loads_no_plugin(run, tmp_path, monkeypatch):
    copy = shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("evidence"))
    (copy / "site.toml").write_text('plugins = ["acme"]\n' + (copy / "site.toml").read_text())
    monkeypatch.setattr(catalogue, "entry_points", lambda **_: pytest.fail("it looked for a plugin"))
    assert all(len(getattr(rackcheck.open_run(copy), name)()) for name in OF_A_RUN)


def test_a_run_of_the_first_release_has_its_gpus_and_ports(tmp_path):
    stored.FIRST.unpack(tmp_path, "hall/runs/accepted")
    old = rackcheck.open_run(tmp_path / "hall/runs/accepted")
    assert (old.verdict, old.results.version) == ("accepted", "0.1.0")
    assert {"scale-up.all-reduce", "soak.gpu-power", "links.raw-ber", "links.rx-power"} <= set(
        old.measurements()["name"]
    )
    assert all(len(getattr(old, name)()) for name in ("sweeps", "findings", "assets"))


def test_only_frames_import_pandas(tmp_path):
    script = """
import contextlib, sys
import rackcheck
from rackcheck.cli import app
with contextlib.suppress(SystemExit):
    app(["--help"])
run = rackcheck.run(sys.argv[1], phases="inventory")
assert "pandas" not in sys.modules
run.assets()
assert "pandas" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, write_small_site(tmp_path, 1)], check=True, capture_output=True)


def test_a_fault_in_the_soak_is_told_once(tmp_path):
    site, told = write_small_site(tmp_path, 1, "nic-ber:r01-t02/nic1@0.01", simulator={"soak_hours": 4}), []
    run = rackcheck.run(site, phases="soak", progress=lambda event: told.extend(event.findings))
    assert [f.where for f in told if f.status == "fail"] == ["r01-t02/nic1"] and run.verdict == "rejected"
