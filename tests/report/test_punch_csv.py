import csv
import io
from dataclasses import replace

import pytest

from rackcheck.report.exports import spreadsheets


@pytest.mark.parametrize(
    ("detail", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", "' =1"),
        ("\uff1d1", "'\uff1d1"),
        ("down;=1+1", "down;'=1+1"),
        ("down\r\n=1", "down  =1"),
        ('r02-t07 is "down", at 74 °C', 'r02-t07 is "down", at 74 °C'),
    ],
)
def test_no_cell_is_a_formula(faulty, detail, cell):
    results = replace(faulty, diagnoses=(replace(faulty.diagnoses[0], detail=detail),))
    (row,) = csv.DictReader(io.StringIO(spreadsheets.punch_list_csv(results).decode("utf-8-sig")))
    assert (row["item"], row["part"], row["detail"], row["simulated"]) == ("1", "r02-t07/gpu2/link11", cell, "yes")
