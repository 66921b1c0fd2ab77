"""Analyses that a run's config declares."""

import pandas as pd
import pytest

SETTINGS = """
stats:
  - {name: ageing, features: vbm_roi, columns: lHip_GM_Vol, formula: age, test: age}
tables:
  - {file: wide.csv, features: vbm_roi}
"""


@pytest.mark.parametrize("relabel", [False, pytest.param(True, marks=pytest.mark.full)])
def test_declared_analyses_follow_the_store_and_are_left_alone_otherwise(study, relabel):
    for name, level in zip("cde", (55, 70, 75), strict=True):
        study.add(name, level)
    study.output.mkdir()
    (study.output / "ratings.tsv").write_text(
        "scan_id\trating\n" + "".join(f"sub-{n}\tgood\n" for n in "abcde")
    )
    ages = study.input / "participants.tsv"
    ages.write_text("id\tage\na\t80\nb\t70\nc\t65\nd\t50\ne\t44\n")
    study.settings.write_text(study.settings.read_text() + "scans_per_job: 5\n" + SETTINGS)
    assert "stats/ageing" in study.run()
    results = study.output / "stats/ageing/results.csv"
    assert -1.1 < pd.read_csv(results)["effect"].item() < -0.9
    assert len(pd.read_csv(study.output / "tables/wide.csv")) == 5
    assert "Nothing to do" in study.run()
    if relabel:
        ages.write_text("id\tage\na\t40\nb\t50\nc\t55\nd\t70\ne\t76\n")
        study.run()
        assert pd.read_csv(results)["effect"].item() > 0.9
