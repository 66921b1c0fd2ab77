import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brainprep.analysis import write_table
from brainprep.analysis.wide_table import safe_names
from featurestore import FEATURES
from featurestore.errors import UsageError
from tests.analysis.cohorts import write_store

READERS = {
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "xlsx": lambda path: pd.read_excel(path, engine="calamine"),
    "parquet": pd.read_parquet,
}


@pytest.mark.parametrize("suffix", READERS)
def test_each_format_holds_the_stores_values_and_a_dictionary(tmp_path, scans, table, brainprep, suffix):
    scans = scans.assign(qc_pass=scans.index != "sub-0001", surname="Simulated")
    path = tmp_path / f"wide.{suffix}"
    assert brainprep("table", write_store(tmp_path, scans, table), path)[0] == 0
    rows, kept = READERS[suffix](path).set_index("scan_id"), scans.index.drop("sub-0001")
    assert rows.index.tolist() == kept.tolist() and "surname" not in rows
    np.testing.assert_allclose(rows["hippocampus_ml"], (table["hippocampus_ml"] * 1500 / scans["tiv"])[kept])
    np.testing.assert_allclose(rows[["gaps_mm", "age"]], table.join(scans).loc[kept, ["gaps_mm", "age"]])
    dictionary = pd.read_csv(f"{path}.dictionary.csv", index_col="column")
    assert dictionary.index.tolist() == ["scan_id", *rows]
    assert dictionary.loc[["hippocampus_ml", "noise_mm"], "scaling"].tolist() == ["x 1500 ml / tiv", "none"]
    assert dictionary.loc["age", "unit"] == "years" and "simulated" in dictionary.loc["noise_mm", "recipe"]


def test_text_stays_text_and_only_our_own_table_is_replaced(tmp_path, scans, table):
    output = write_store(tmp_path, scans.assign(**{"my note": "=1+1", "code": "007"}), table)
    for name in ("a.xlsx", "a.csv", "a.csv"):
        rows = write_table(output, tmp_path / name, columns="my note, code, HIPPO*", tiv="raw")
    assert list(rows) == ["scan_id", "participant_id", "session", "my_note", "code", "hippocampus_ml"]
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx")["data"]["D2:E2"][0]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), ("007", "s")]
    assert '"\'=1+1","007"' in (tmp_path / "a.csv").read_text()
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(UsageError, match="not a table that brainprep wrote"):
        write_table(output, tmp_path / "mine.csv")


@given(
    st.lists(st.text(max_size=80) | st.sampled_from(["if", "ALL", "Age", "age", "age_2", "3rd-Ventricle"]))
)
def test_names_survive_r_and_spss(names):
    safe = safe_names(names)
    assert len({name.lower() for name in safe}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z](\w{0,62}[A-Za-z0-9])?", name, re.ASCII) for name in safe)
    assert not {"if", "ALL"}.intersection(safe)


def test_the_standard_columns_stay_recognisable():
    assert safe_names(FEATURES["desikan_roi"].columns)[0] == "lh_bankssts_surface_area_mm2"
