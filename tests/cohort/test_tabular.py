import csv

import numpy as np
import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from featurestore.errors import UsageError
from featurestore.tabular import read_table, with_numbers

CLEAN = {"id": ["01", "02"], "volume": [1234.5, -0.25], "group": ["a b", "patient"]}


@pytest.fixture
def read(tmp_path):
    def typed(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return with_numbers(read_table(path, **options), keep=["id"])

    return typed


@pytest.mark.parametrize("options", [{}, {"key": ()}])
@pytest.mark.parametrize(
    "text",
    [
        "id\tvolume\tgroup\n01\t1234.5\ta b\n02\t-0.25\tpatient\n",
        "\ufeffid,volume,group\r\n01,1234.5,a b\r\n02,-.25,patient",
        "id;volume;group\r01;1234,5;a b\r02;-0,25;patient\r",
        "sep=;\nid;volume;group;;\n01;1.234,5;a b;;\n;;;;\n02;\N{MINUS SIGN}0,25;patient;;\n",
        'Subject list, spring\n\nid, volume, group\n01, "1,234.5", a b\n\n02, -2.5e-1, patient \n',
        'id  volume  group\n01  1234.5  "a b"\n02  -0.25   patient\n',
        "id|volume|group\n01|1 234.5|a b\nid|volume|group\n02|-0.25|patient\nTotal|1234.25|\n",
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, text, options):
    assert read(text, **options).to_dict("list") == CLEAN


def test_a_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet()
    for row in (["Our study"], [], [None, "id", "volume"], [None, 1, 1234.5], [None, "02", "n/a"]):
        sheet.append(row)
    workbook.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx").fillna("missing")
    assert table.to_dict("index") == {
        4: {"id": "1", "volume": "1234.5"},
        5: {"id": "02", "volume": "missing"},
    }


def test_a_value_is_not_taken_for_the_header(read):
    assert read("name,group,x\na,control,1\nb,patient,2\n")["x"].tolist() == [1, 2]


def test_missing_values_are_never_zero(read):
    assert np.isnan(read("id,x\n1,n/a\n2,\n3,NA\n4,#DIV/0!\n5\n")["x"]).tolist() == [True] * 5


def test_codes_stay_text_and_repeated_names_lose_nothing(read):
    table = read("id,code,long,x,x\n1,007,18281983803382534746,1,2\n")
    assert table.iloc[0].to_dict() == {
        "id": "1",
        "code": "007",
        "long": "18281983803382534746",
        "x": 1,
        "x.2": 2,
    }


@pytest.mark.parametrize(
    ("text", "value"),
    [("1,234;2,5", 1.234), ("1,234;2.5", 1234), ("1.234;2,5", 1234), ("1.234;2", 1.234), ("0,234;2", 0.234)],
)
def test_the_rest_of_the_table_settles_the_decimal_mark(read, text, value):
    assert read(f"id;x;y\n1;{text}\n")["x"].item() == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id;x\n1;1,234\n", r"'1,234' \(column 'x', line 2\) may have a decimal mark"),
        ("id,age\n1,30\n2,34,5\n", "Line 3 .* has 3 cells"),
        ('id,note\n1,"open\n2,b\n', "unmatched quote"),
        ("id,site\n1,Zürich\n".encode("cp1252"), "not UTF-8"),
        ("\n\n", "empty"),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_cause(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from("\t;,|"),
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text("ab ,;\t|\"'\né")), min_size=1
    ),
)
def test_what_a_csv_writer_saves_comes_back(tmp_path, separator, rows):
    path = tmp_path / "table.txt"
    with path.open("w", newline="", encoding="utf-8") as file:
        body = [(i, number, f"<{text}>") for i, (number, text) in enumerate(rows)]
        csv.writer(file, delimiter=separator).writerows([("id", "x", "note"), *body])
    assert list(with_numbers(read_table(path)).itertuples(index=False, name=None)) == body
