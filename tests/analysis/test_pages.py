"""The pages of statistics and norms, in headless Chromium."""

from brainprep.analysis import fit_norms, fit_stats
from tests.analysis.cohorts import write_store
from tests.qc.result_pages import checked


def test_both_pages_show_what_their_files_hold(tab, tmp_path, scans, table):
    table.loc["sub-0007", "noise_mm"] = 0
    scans.loc["sub-0007", ["age", "diagnosis"]] = 50, "</script>"
    output = write_store(tmp_path, scans, table.rename(columns={"noise_mm": "<i>$x$"}))
    found = fit_stats(
        output, features="regions", formula="diagnosis + age", test="diagnosis", permutations=99
    )
    text = checked(tab, found.folder / "report.html")
    assert "any effect of diagnosis (2 parameters)" in text and "permutations within site" in text

    norms = fit_norms(output, features="regions", controls="scan_id != 'sub-0007'")
    assert "For research only" in checked(tab, norms.folder / "report.html")
    tab.fill("#scan", "sub-0007")
    z = norms.z.loc["sub-0007", "<i>$x$"]
    assert tab.texts("#outlying td")[:3] == ["<i>$x$", f"{z:.2f}", "below"]
