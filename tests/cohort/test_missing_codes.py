import numpy as np
import pandas as pd
import pytest

from brainprep.cohort.missing_codes import without_missing_codes
from brainprep.cohort.participants import read_participants
from brainprep.cohort.problems import ignore

IQ = [78, 88, 97, 98, 99, 100, 101, 113, 117, 124, 149]
MMSE = [18, 22, 25, 28, 29, 30, 30]
Z = [-2.1, -0.4, 0.0, 0.3, 1.2, 2.5]
EULER = [-4, -10, -22, -36, -58]


def read(values):
    return without_missing_codes(pd.DataFrame({"x": values}, dtype=float), ignore)["x"].tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (IQ, [-9999, 999, -99, -9, -1, 9998, -999.9]),
        (MMSE, [99, 88, 88, 888, -9]),
        (Z, [-99, -9999, 99]),
        (EULER, [-9999]),
        ([0, 1, 1, 0, 1], [-9, 99]),
        ([3000, 60_000, 250_000], [-999]),
        ([2.5], [999]),
        ([], [-9999]),
    ],
)
def test_codes_far_outside_the_range_are_missing(values, codes):
    np.testing.assert_array_equal(read(values + codes), values + [np.nan] * len(codes))


@pytest.mark.parametrize(
    "values",
    [
        [*Z, -1, -9],
        [*EULER, -99],
        [1, 1, 1, 1, 1, -1, -1],
        [0, 1, 2, 5, 3, -1],
        [0.6, 0.7, 0.8, 0.9, 1, -1],
        [100, 80, -100, -99, 60, 20],
        [-1500, -999, 200, 999, 1200],
        [4000, 5200, 9999, 999, 7000, 6100],
        [*MMSE, -12.5],
        [0, 1, 3, 4, 12, 77],
        [30, 99],
    ],
)
def test_real_values_survive(values):
    assert read(values) == values


def test_no_value_of_a_smooth_distribution_is_lost():
    rng = np.random.default_rng(0)
    centres, spreads = rng.choice([-999, -99, -9, 0, 10, 99, 999], 500), rng.choice([2, 15, 100], 500)
    table = pd.DataFrame(rng.normal(centres, spreads, (100, 500)).round())
    assert without_missing_codes(table, ignore).equals(table)


def test_a_participants_table_loses_its_codes_with_a_count(tmp_path):
    (tmp_path / "p.csv").write_text(
        "id;age_months;FIQ;hand;change\n"
        + "".join(f"{i};{120 + i};{100 + i};R;{i - 9}\n" for i in range(6))
        + "98;999;-9999,0;-9999;-1\n99;130;-9999;L;2\n"
    )
    problems = []
    rows = read_participants(tmp_path / "p.csv", problems.append).set_index("participant_id")
    assert rows.loc["sub-98"].dropna().to_dict() == {"change": -1}
    assert rows[["age", "FIQ", "hand", "change"]].count().tolist() == [7, 6, 7, 8]
    assert "FIQ (2 of -9999), hand (1 of -9999)" in "".join(map(str, problems))


def test_the_ages_decimal_comma_shows_that_a_point_groups_thousands(tmp_path):
    (tmp_path / "p.csv").write_text("id;age;FIQ\n1;36,1;-9.999\n2;38;117\n")
    np.testing.assert_array_equal(read_participants(tmp_path / "p.csv")["FIQ"], [np.nan, 117])
