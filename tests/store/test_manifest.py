"""The integrator's list of hosts, BMCs and serials."""

import openpyxl
import pytest
import tomlkit

from rackcheck.model.errors import InputError
from rackcheck.store.manifest import Listed, read_manifest
from tests.support.cli import open_items, rackcheck, results_of
from tests.support.simulation import small_run
from tests.support.sites import write_small_site

CLEAN = "Hostname,BMC IP,Password,Serial Number\nr01-t01,10.0.0.1,hunter2,1330000000001\n"
ONE = [Listed("r01-t01", "10.0.0.1", "1330000000001")]


def read(tmp_path, text, **titles):
    (tmp_path / "list.csv").write_text(text)
    return read_manifest(tmp_path / "list.csv", titles)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        f"\ufeffDelivery 4, hall A\n\n{CLEAN}\nTotal,,,\n",
        CLEAN.replace(",133", ",'133"),
        CLEAN.replace("001\n", "001.0\n"),
        "S/N,Node,BMC\n1330000000001,r01-t01,10.0.0.1\n",
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == ONE


def test_a_workbook_with_the_serial_as_a_number_and_columns_that_the_user_names(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Gerät", "Mgmt", "Nr."])
    book.active.append(["r01-t01", "10.0.0.1", 1330000000001])
    book.save(tmp_path / "list.xlsx")
    assert read_manifest(tmp_path / "list.xlsx", {"host": "gerät", "bmc": "Mgmt", "serial": "Nr."}) == ONE


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace("1330000000001", "1.33E+12"), "cell D2: a spreadsheet has made a number"),
        (f"{CLEAN}r01-t02,10.0.0.2,x,1330000000001\n", "row 3: the serial 1330000000001 is in row 2 too"),
        (f"{CLEAN},10.0.0.2,x,1330000000002\n", "cell A3: it is empty"),
        (CLEAN.replace("hunter2", "hun,ter2"), "more cells than the header"),
        (CLEAN.replace("Password", "SN"), "could each be the serial"),
        (CLEAN.replace("Hostname", "Box"), "--column host=TITLE"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, text)


def test_delivered_serials_are_checked_against_the_list_and_no_other_column_is_stored(tmp_path):
    assets = small_run(1, bmcs=True, phases=["inventory"]).assets
    serials = [each.serial for each in assets if each.where.endswith("/tray") and "-t0" in each.where]
    serials[1:3] = serials[2], serials[1]
    rows = (f"R01-T0{n}.hall.example,10.0.0.{n},hunter2,{serial}\n" for n, serial in enumerate(serials, 1))
    (tmp_path / "list.csv").write_text(CLEAN.splitlines(keepends=True)[0] + "".join(rows))
    site = write_small_site(tmp_path, 1)
    rackcheck("discover", "--site", site, "--manifest", tmp_path / "list.csv")
    assert tomlkit.parse(site.read_text())["racks"][0]["bmcs"] == "10.0.0.[1-4]" and "hunter2" not in site.read_text()
    rackcheck("run", "--site", site, "--phase", "inventory", "--out", tmp_path / "run", code=1)
    assert open_items(results_of(tmp_path / "run")) == [("r01-t02", "wrong-serial"), ("r01-t03", "wrong-serial")]
