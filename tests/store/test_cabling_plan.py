import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from rackcheck.model.errors import InputError
from rackcheck.model.plan import PlannedCable
from rackcheck.sim.sites import simulated_site
from rackcheck.store import sheets
from rackcheck.store.cabling_plan import read_cabling_plan
from rackcheck.store.run_folder import RunFolder
from tests.support.cli import rackcheck

FIXTURE = Path(__file__).parents[2] / "fixtures" / "cabling-plan.csv"
HEADER = "A-Node Name,A-Port,Z-Node Name,Z-Port\n"
ROWS = "r01-t01,1,leaf-0,1/2\nr01-t01,2,leaf-1,7\n"
CABLES = (PlannedCable("r01-t01", "1", "leaf-0", "1/2"), PlannedCable("r01-t01", "2", "leaf-1", "7"))


def csv_file(tmp_path, text):
    path = tmp_path / "plan.csv"
    path.write_bytes(text.encode())
    return path


def workbook(tmp_path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "plan.xlsx")
    return tmp_path / "plan.xlsx"


SAVED = {
    "plain": HEADER + ROWS,
    "windows": "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
    "letter case": "a-node name,A-PORT,z_node_name, Z Port\n" + ROWS,
    "semicolons under a title": "Hall A, rows 1, 2, 3, 4, 5, 6, 7, 8\n\n" + (HEADER + ROWS).replace(",", ";"),
    "tabs": (HEADER + ROWS).replace(",", "\t"),
    "blank rows, a heading and a spare port": HEADER + "\n,,,\nRack 1\n" + ROWS + ",,leaf-1,8\n",
    "header repeated": HEADER + ROWS.replace("\n", "\n" + HEADER),
    "numbers": HEADER + "r01-t01,1.0,leaf-0,1/2\nr01-t01,02,leaf-1,7.00\n",
    "padded and quoted": HEADER + ' r01-t01 , "1" ,leaf-0,"1/2"\nr01-t01,2,leaf-1,7',
    "listed from both ends": HEADER + ROWS + "LEAF-1,7,r01-t01,2\n",
    "other columns": "Z-Port,Z-Type,Z-Node Name,Note,A-Port,A-Node Name\n"
    '1/2,Switch,leaf-0,"5 m,\nblue",1,r01-t01\n7,Switch,leaf-1,,2,r01-t01\n',
    "InfiniBand": "Rack,U,Name,HCA/Port,Rack,U,Name,Port\na,1,r01-t01,1,n,2,leaf-0,1/2\na,1,r01-t01,2,n,3,leaf-1,7\n",
    "InfiniBand, as NVIDIA heads it": "Rack,U,Name,HCA/Port,Rack,Name,Name,Port\n"
    "a,1,r01-t01,1,n,2,leaf-0,1/2\na,1,r01-t01,2,n,3,leaf-1,7\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_csv_as_people_save_it(tmp_path, text):
    assert read_cabling_plan(csv_file(tmp_path, text)) == CABLES


@pytest.mark.parametrize("port", ["sw1p1", "swp5s4", "1/12/2", "Ethernet1/1", "mlx5_0", "eth_r0_p0", "rail5", "144"])
def test_ports_are_kept_as_written(tmp_path, port):
    assert read_cabling_plan(csv_file(tmp_path, f"{HEADER}a,1,b,{port}\n"))[0].z_port == port


@pytest.mark.parametrize("port", ["2-Jan", "Jan-02", "01. Feb", "1/2/2027", "1/2/27", "2027-01-02", "46389"])
def test_a_port_turned_into_a_date_is_refused(tmp_path, port):
    with pytest.raises(InputError, match=r"cell D3: the port is the date .* format the column as text"):
        read_cabling_plan(csv_file(tmp_path, f"{HEADER}\na,1,b,{port}\n"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEADER + ROWS + "r01-t02,1,Leaf-1,7\n", "row 4: leaf-1 port 7 already has a cable, in row 3"),
        (HEADER + ROWS + "r01-t01,2,leaf-2,7\n", "row 4: r01-t01 port 2 already has a cable, in row 3"),
        (HEADER + "a,1,a,1\n", "row 2: a port 1 already has a cable"),
        (HEADER + "a,1,b,\n", "cell D2: it is empty"),
        (HEADER + "a,1,b,0.5\n", "cell D2: '0.5' is not a port"),
        (HEADER + "a b,1,b,1\n", "cell A2: 'a b' is not a host name"),
        (HEADER + '"a,1,b,1\n' + ROWS, "stray quote"),
        ("A-Node Name,A-Port,Z-Node Name\n" + ROWS, "row 1: a column is missing"),
        (ROWS, "no cables found"),
        (HEADER, "no cables found"),
        ("", "no cables found"),
    ],
)
def test_refusals(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read_cabling_plan(csv_file(tmp_path, text))


def test_every_sheet_of_a_workbook_is_read(tmp_path):
    path = workbook(
        tmp_path,
        notes=[["Revision", 3]],
        first=[["Hall A"], [], HEADER.strip().split(","), ["r01-t01", 1.0, "leaf-0", "1/2"]],
        second=[[None, "Name", "HCA/Port", "Name", "Port"], [], [None, "r01-t01", 2, "leaf-1", 7]],
    )
    assert read_cabling_plan(path) == CABLES


def test_a_date_in_a_workbook_is_named_by_sheet_and_cell(tmp_path):
    path = workbook(tmp_path, leaves=[[], HEADER.strip().split(","), ["a", 1, "b", datetime(2027, 1, 2)]])
    with pytest.raises(InputError, match="sheet 'leaves', cell D3: the port is the date 2027-01-02"):
        read_cabling_plan(path)


def test_unreadable_workbooks(tmp_path):
    (tmp_path / "text.xlsx").write_text(HEADER)
    zipfile.ZipFile(tmp_path / "empty.xlsx", "w").close()
    for name, said in [
        ("text.xlsx", "not an xlsx"),
        ("empty.xlsx", "not an xlsx"),
        ("absent.xlsx", "cannot be read"),
        ("old.xls", "save it as .xlsx"),
    ]:
        with pytest.raises(InputError, match=said):
            read_cabling_plan(tmp_path / name)


@pytest.mark.parametrize(
    ("limit", "form", "said"),
    [
        ("MAX_BYTES", "csv", "larger than the limit"),
        ("MAX_UNPACKED_BYTES", "xlsx", "larger than the limit"),
        ("MAX_ROWS", "csv", "more than 2 rows"),
        ("MAX_ROWS", "xlsx", "more than 2 rows"),
    ],
)
def test_size_limits(tmp_path, monkeypatch, limit, form, said):
    rows = [line.split(",") for line in (HEADER + ROWS).splitlines()]
    path = csv_file(tmp_path, HEADER + ROWS) if form == "csv" else workbook(tmp_path, plan=rows)
    monkeypatch.setattr(sheets, limit, 2)
    with pytest.raises(InputError, match=said):
        read_cabling_plan(path)


@pytest.mark.parametrize(
    ("faults", "wrong"), [([], []), (["rail-crossed:r02-t07"], ["r02-t07 mlx5_0", "r02-t07 mlx5_1"])]
)
def test_a_run_lists_every_cable(tmp_path, faults, wrong):
    (tmp_path / "plan.csv").write_text(FIXTURE.read_text())
    (tmp_path / "site.toml").write_text('fabric.cabling_plan = "plan.csv"\n' + simulated_site(2, faults=faults))
    rackcheck(
        "run", "--site", tmp_path / "site.toml", "--phase", "links", "--out", tmp_path / "run", code=1 if wrong else 0
    )
    results = RunFolder(tmp_path / "run").results()
    assert len(results.cables) == 2 * 18 * 4
    assert [cable.where for cable in results.cables if cable.status != "pass"] == wrong
    assert {item.part for item in results.diagnoses if not item.status.good} == {each.split()[0] for each in wrong}
