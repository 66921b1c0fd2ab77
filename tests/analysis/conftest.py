import numpy as np
import pandas as pd
import pytest

from tests.analysis.cohorts import people


@pytest.fixture
def scans():
    return people(90)


@pytest.fixture
def table(scans):
    """The hippocampus shrinks with age and in AD, and grows with the head. The rest is noise."""
    noise = np.random.default_rng(1).normal(0, 0.2, (len(scans), 3))
    volume = scans["tiv"] / 375 - 0.02 * (scans["age"] - 50) - 0.5 * (scans["diagnosis"] == "AD")
    columns = {
        "hippocampus_ml": volume + noise[:, 0],
        "noise_mm": 2.5 + noise[:, 1],
        "gaps_mm": 2 + noise[:, 2],
    }
    table = pd.DataFrame(columns)
    table.iloc[::4, 2] = np.nan
    return table
