"""The pages on disk, in real browsers."""

import base64
import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from selenium.webdriver import Keys

from benchmarks.browsers import WINDOW
from qc.cohort import assess_cohort
from qc.report import write_reports
from qc.report.ratings_data import write_ratings_script
from tests.commands import eventually
from tests.qc.phantom import scans_table, stored
from tests.qc.runs import MARKUP, ODD_ID

ROWS, CARDS, NAME = "#table tbody td:first-child", "#gallery p a", "#review-name"


@pytest.fixture
def three(tmp_path):
    """Judge and report a, b and c, which is their order from worst to best. b has no surfaces."""

    def report(ncr=(3.9, 3, 2), **columns):
        scans = scans_table(list("abc"), status_surface=["ok", "skipped", "ok"], **columns)
        metrics = pd.DataFrame({"ncr": ncr}, scans.index)
        result = assess_cohort(scans, engine_metrics=metrics, ratings=report.ratings)
        report.store = stored(tmp_path / f"store{len(list(tmp_path.iterdir()))}", scans, result)
        return write_reports(report.store, tmp_path / "reports")

    report.ratings = tmp_path / "ratings.tsv"
    return report


def saved(tab):
    """The text of the file that Save gives, and its lines."""
    text = tab.download(lambda: tab.press("s") if tab.texts("#review") else tab.click("#save"))
    table = pd.read_csv(io.StringIO(text), sep="\t", keep_default_na=False)
    return text, sorted(map(tuple, table[["scan_id", "stream", "rating", "note"]].to_numpy()))


def test_the_list_sorts_and_filters_and_back_restores_it(run, tab):
    run.ratings.write_text("scan_id,rating\nsub-5,fail\n")
    tab.open(run())
    assert tab.texts(CARDS)[:3] == ["sub-5", "sub-broken", "sub-noisy"]
    tab.expect("h1", "10 of 13 scans passed")
    tab.click("#show-table")
    by_age = list(run.store.scans.sort_values("age").index)
    for expected in (by_age, by_age[::-1]):
        tab.click("#table th button", "Age")
        tab.expect_all(ROWS, expected)
    tab.choose("#order", "By Noise (NCR)")
    assert tab.texts(ROWS)[::12] == ["sub-noisy", "sub-broken"]

    tab.choose("#site", "B")
    tab.choose("#verdict", "passed")
    listed = tab.texts(ROWS)
    assert sorted(listed) == ["sub-7", "sub-8", "sub-copy", "sub-rescan"]
    tab.click("#table a", "sub-7")
    tab.expect("h1", "sub-7")
    for action in (tab.driver.back, tab.driver.refresh):
        action()
        tab.expect_all(ROWS, listed)
        assert tab.value("#site") == "B"
    tab.click("#start")
    tab.expect("#review-place", "1 of 4")
    tab.driver.back()
    tab.expect_all("#review", [])
    tab.fill("#search", "RESC")
    tab.expect_all(ROWS, ["sub-rescan"])
    tab.fill("#search", "nobody")
    assert not tab.find("#start").is_enabled() and not tab.find("#review-list").is_enabled()

    tab.click("#causes a", "The image is noisy")
    tab.expect_all(ROWS, ["sub-noisy"])
    tab.click("#clear")
    tab.choose("#metric", "Age")
    tab.fill("#from", "24.5")
    tab.fill("#to", "35")
    assert sorted(tab.texts(ROWS)) == ["sub-2", "sub-3", "sub-4"]


def test_ratings_survive_a_reload_and_reach_the_next_run(run, tab):
    note = '=1+1, "odd"; é'
    tab.open(run())
    tab.click("#start")
    tab.expect(NAME, "sub-noisy")
    tab.press("g", Keys.ESCAPE)
    tab.expect_all("#review", [])
    tab.fill("#search", ODD_ID)
    tab.click("#gallery button")
    tab.choose("#review-stream", "vbm")
    tab.press("n", note, Keys.ENTER, "b", Keys.ESCAPE)
    tab.expect_all("#review", [])
    tab.driver.refresh()
    tab.expect("#save", "Save ratings (2 new)")
    text, lines = saved(tab)
    assert "\n=" not in text and "\t=" not in text and '"=' not in text
    run.ratings.write_text(text)

    tab.open(run())
    assert run.store.scans.loc["sub-noisy", "qc_pass"]
    verdict = run.store.scans.loc[ODD_ID, ["qc_pass_quasiraw", "qc_pass_vbm", "reason"]]
    assert verdict.tolist() == [True, False, f"Rated as bad: {note}"]
    assert tab.texts(".note") == [] and saved(tab)[1] == lines


def test_keys_work_at_once_from_a_scan_s_page_and_notes_stay_with_their_scan(three, tab):
    tab.open(three().parent / "scans/a.html")
    tab.press("r")
    tab.expect("#review-place", "1 of 3")
    tab.press("b", "n", "NA", Keys.ENTER)
    tab.expect_all(NAME, ["b"])
    tab.press("n", "unsure", Keys.ENTER, Keys.RIGHT, "g")
    tab.expect("#review-end", "1 rated good, 1 rated bad, 1 not rated")
    tab.press("b", "u", "n", "x")
    text, lines = saved(tab)
    assert lines == [("a", "all", "fail", "NA"), ("b", "all", "", "unsure"), ("c", "all", "pass", "")]
    three.ratings.write_text(text)
    tab.open(three())
    assert three.store.scans.loc["a", "reason"] == "Rated as bad: NA" and saved(tab)[1] == lines


def test_good_for_all_spares_a_bad_stream_and_a_deleted_line_stays_deleted(three, tab):
    tab.open(three())
    tab.click("#start")
    tab.choose("#review-stream", "surface")
    tab.press("b", "n", "dura", Keys.ENTER, "b")
    tab.expect("#review-message", "no surface result")
    tab.press(Keys.LEFT, "t", "g")
    tab.expect("#review-message", "surface stays bad")
    text, lines = saved(tab)
    assert lines == [("a", "all", "pass", ""), ("a", "surface", "fail", "dura")]

    three.ratings.write_text("".join(line for line in text.splitlines(True) if "dura" not in line))
    tab.open(three())
    assert tab.texts("#pending") == [] and saved(tab)[1] == lines[:1]
    tab.click("#notices button", "Use mine")
    text, again = saved(tab)
    assert again == lines
    three.ratings.write_text(text)
    tab.open(three())
    assert tab.texts(".note") == []
    three.ratings.unlink()
    tab.open(three())
    assert tab.texts(".note") == [] and saved(tab)[1] == []


def test_lines_of_unknown_scans_are_named_and_kept(three, tab):
    three.ratings.write_text(f"scan_id\trating\tnote\naa\tbad\t{MARKUP}\n")
    tab.open(three())
    tab.expect(
        "#notices", "Line 2 of ratings.tsv is about 'aa', which is not in the cohort. Did you mean 'a'?"
    )
    assert saved(tab)[1] == [("aa", "all", "fail", MARKUP)]


def test_two_tabs_and_the_released_storage_lose_nothing(three, tab):
    index = three()
    tab.open(index)
    earlier = json.dumps([["c", {"vbm": ["fail", "old"]}]])
    tab.run("localStorage.setItem(`brainprep ratings ${location.pathname}`, arguments[0])", earlier)
    first = tab.driver.current_window_handle
    tab.open(f"{index.as_uri()}?review=a")
    tab.driver.switch_to.new_window("tab")
    tab.open(f"{index.as_uri()}?review=b")
    tab.press("b")
    tab.driver.switch_to.window(first)
    tab.press("g")
    assert saved(tab)[1] == [("a", "all", "pass", ""), ("b", "all", "fail", ""), ("c", "vbm", "fail", "old")]


def test_an_open_page_saves_what_was_added_to_the_file_since(three, tab):
    tab.open(f"{three().as_uri()}?review=b")
    tab.press("b")
    three.ratings.write_text("scan_id,rating\na,fail\n")
    write_ratings_script(three.ratings.parent / "reports", three.ratings, three.store.decisions)
    assert saved(tab)[1] == [("a", "all", "fail", ""), ("b", "all", "fail", "")]


def test_a_rating_from_before_an_edit_is_out_of_date_until_it_is_made_again(three, tab):
    edit = {"edits": [None, None, "white_matter"], "edits_sha256_surface": [None, None, "f" * 64]}
    tab.open(f"{three().as_uri()}?review=c")
    tab.press("b")
    three.ratings.write_text(saved(tab)[0])
    index = three(**edit)
    tab.open(index.parent / "scans/c.html")
    tab.expect("h1", "edited: white matter")
    assert ["out of date" in row for row in tab.texts("#decisions tr")] == [False, False, False, True]
    tab.open(index)
    tab.expect("#edited", "white matter")
    tab.click("#notices a", "1 scan are out of date")
    tab.expect_all(ROWS, ["c"])
    tab.click("#review-list")
    tab.expect("#review-badges", "out of date")
    tab.press("g")
    three.ratings.write_text(saved(tab)[0])
    tab.open(three(**edit))
    assert three.store.scans["qc_pass"].all() and tab.texts(".note") == []


def test_a_value_just_inside_a_threshold_does_not_break_it(three, tab):
    tab.open(index := three(ncr=(4, 3.99996, 2)))
    assert tab.texts("#table .broken") == ["4"] and "3.99996" in tab.texts("#table td")
    tab.open(index.parent / "scans/b.html")
    assert tab.texts("#metrics .broken") == [] and "3.99996" in tab.texts("#metrics td")


def test_markup_stays_text_on_every_page(run, tab):
    index = run(simulated=True, methods=[MARKUP], citations=[MARKUP])
    tab.open(index)
    tab.click("#show-table")
    tab.expect("#table", MARKUP)
    assert tab.texts("img[src=x], td b") == []
    tab.click("#table a", ODD_ID)
    tab.expect("h1", ODD_ID)
    tab.press("v")
    tab.expect("#viewer-hint", f"brainprep view OUTPUT -- '{ODD_ID}'")
    tab.press("r")
    tab.expect(NAME, ODD_ID)

    tab.open(index.parent / "scans" / "sub-broken.html")
    assert tab.texts("pre")[0].endswith(f"Traceback {MARKUP}")
    tab.expect("#provenance", "input.sha256")
    for path in index.parent.rglob("*.*"):
        text = path.read_text(errors="replace").replace("http://www.w3.org/2000/svg", "")
        assert "<img src=x" not in text and "http" not in text
        assert path.suffix != ".html" or ("Simulated data" in text and len(text) < 100_000)


def yellow_share(tab, css):
    return (tab.picture(css) @ [1, 0, -1] > 60).mean()


def test_a_picture_enlarges_and_one_key_hides_its_overlay(run, tab):
    tab.open(run().parent / "scans/sub-1.html")
    tab.mouse_at("#pictures figure:nth-child(2) .strip", 300, 100).click().perform()
    tab.expect("#enlarged-caption", "Brain mask")
    assert tab.find("#enlarged .strip").rect["height"] > 600
    assert eventually(lambda: yellow_share(tab, "#enlarged .strip")) < 0.02  # a thin line
    tab.press("o")
    assert yellow_share(tab, "#enlarged .strip") == 0
    tab.press("o", Keys.DOWN)
    tab.expect("#enlarged-caption", "grey matter")
    eventually(lambda: yellow_share(tab, "#enlarged .strip") > 0.05)
    tab.press(Keys.ESCAPE, "r")
    tab.expect(NAME, "sub-1")
    tab.press("z", "b", Keys.ESCAPE)  # B means nothing over an enlarged picture, and Esc closes only that.
    assert tab.texts(NAME) == ["sub-1"] and tab.texts("#enlarged, .badge.rated") == []


@pytest.mark.parametrize("section", ["#plots", "#maps"])
def test_a_point_leads_to_its_scan(run, tab, section):
    tab.open(run())
    canvas = tab.centred(f"{section} canvas")
    row = run.store.scans.index.get_loc("sub-noisy")
    point = eventually(lambda: tab.run(f"arguments[0].points.find(point => point.scan === {row})", canvas))
    tab.mouse_at(f"{section} canvas", point["x"], point["y"]).click().perform()
    tab.expect("h1", "sub-noisy")
    tab.expect("#metrics .broken", "Noise (NCR)")


def test_a_printed_page_has_every_plot(three, tab, tmp_path):
    tab.open(three())
    tab.driver.set_window_size(1440, 500)  # No plot comes into view.
    tab.driver.refresh()
    assert not tab.run("[...document.querySelectorAll('canvas')].some(canvas => canvas.points.length)")
    (tmp_path / "printed.pdf").write_bytes(base64.b64decode(tab.driver.print_page()))
    tab.driver.set_window_size(*WINDOW)
    subprocess.run(["pdftoppm", "-r", "110", "printed.pdf", "page"], cwd=tmp_path, check=True)
    pixels = np.vstack([Image.open(page) for page in sorted(tmp_path.glob("page*.ppm"))]).astype(int)
    is_point = abs(pixels - [108, 158, 226]).max(axis=-1) < 12  # The points' blue, on white.
    assert ndimage.label(ndimage.binary_erosion(is_point))[1] >= 2 * len(tab.texts("#plots canvas")) == 8


def test_a_cohort_in_which_nothing_worked_still_has_its_pages(tmp_path, tab):
    scans = scans_table(["a"], status_quasiraw="failed", status_vbm="failed", tiv=np.nan, site=None)
    tab.open(write_reports(stored(tmp_path / "store", scans, assess_cohort(scans)), tmp_path / "reports"))
    tab.expect_all(ROWS, ["a"])
    tab.click("#start")
    tab.press("g")
    tab.expect("#review-message", "no result to rate")
