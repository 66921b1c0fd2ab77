"""The pages, driven in headless Chromium."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from qc.cohort import assess_cohort
from qc.config import QCConfig
from qc.report import ScanRecord, write_reports
from qc.report.exclusions import exclusions_by_group
from tests.qc.phantom import scans_table, stored

MARKUP = '</script><img src=x onerror="document.title=1">'
ODD_ID = "=sub-<b>&#?"


@dataclass
class Run:
    """An output folder, and the last two steps of the pipeline."""

    root: Path
    folders: dict

    def __call__(self, config=None, without=(), **options):
        ids = [*self.folders, "sub-broken"]
        scans = scans_table(
            ids,
            site=[MARKUP, *"AAAAABBBBB", None, "B"],
            age=np.linspace(20, 80, len(ids)),
            diagnosis=MARKUP,
            status_quasiraw=["ok"] * len(self.folders) + ["failed"],
            status_vbm=["ok"] * len(self.folders) + ["failed"],
            reason_quasiraw=f"Not an image: {MARKUP}",
        ).drop(index=list(without))
        result = assess_cohort(scans, folders=self.folders, ratings=self.root / "ratings.tsv", config=config)
        shutil.rmtree(self.root / "store", ignore_errors=True)
        self.store = stored(self.root / "store", scans, result)
        log = self.root / "log.txt"
        log.write_text("early line\n" * 100_000 + f"Traceback {MARKUP}")
        record = ScanRecord(notes=[MARKUP], provenance={"input": {"sha256": "abc"}}, logs={"quasiraw": log})
        records = dict.fromkeys(ids, record)
        options |= {"folders": self.folders, "records": records, "config": config}
        return write_reports(self.store, self.root / "reports", **options)


@pytest.fixture
def run(tmp_path, measured):
    return Run(tmp_path, measured | {ODD_ID: measured["sub-3"]})


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A tab that fails its test on any console error, missing file or request to a network."""
    problems = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        yield page
    assert not problems


def listed(page):
    return page.locator("#table tbody td:first-child").all_inner_texts()


def test_the_list_is_worst_first_and_sorts_and_filters(run, page):
    page.goto(run().as_uri())
    assert page.locator("#gallery p a").all_inner_texts()[:2] == ["sub-broken", "sub-noisy"]
    expect(page.locator("h1")).to_have_text("11 of 13 scans passed")
    page.click("#show-table")
    by_age = list(run.store.scans.sort_values("age").index)
    for expected in (by_age, by_age[::-1]):
        page.click("#table th >> text='Age'")
        assert listed(page) == expected
    page.select_option("#order", "By Noise (NCR)")
    assert (listed(page)[0], listed(page)[-1]) == ("sub-noisy", "sub-broken")
    page.select_option("#site", "B")
    page.select_option("#verdict", "passed")
    assert sorted(listed(page)) == ["sub-7", "sub-8", "sub-copy", "sub-rescan"]
    page.fill("#search", "RESC")
    assert listed(page) == ["sub-rescan"]
    page.click("#causes >> text=The image is noisy")
    assert listed(page) == ["sub-noisy"]


def test_ratings_survive_a_reload_and_reach_the_next_run(run, page):
    note = '=1+1, "odd"; é'
    page.goto(run().as_uri())
    page.click("#start")
    expect(page.locator("#review-name")).to_have_text("sub-noisy")
    page.keyboard.press("g")
    page.keyboard.press("Escape")
    page.fill("#search", ODD_ID)
    page.click("#gallery button")
    page.select_option("#review-stream", "vbm")
    page.keyboard.press("n")
    page.keyboard.type(note)
    page.keyboard.press("Enter")
    page.keyboard.press("b")

    page.reload()
    expect(page.locator("#save")).to_have_text("Save ratings (2 new)")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(run.root / download.value.suggested_filename)
    saved = (run.root / "ratings.tsv").read_text()
    assert "\n=" not in saved and "\t=" not in saved and '"=' not in saved

    page.goto(run().as_uri())
    scans = run.store.scans
    assert scans.loc["sub-noisy", "qc_pass"]
    verdict = scans.loc[ODD_ID, ["qc_pass_quasiraw", "qc_pass_vbm", "reason"]]
    assert verdict.tolist() == [True, False, f"Rated as bad: {note}"]
    expect(page.locator("#pending")).to_be_hidden()
    with page.expect_download() as download:  # Saving again loses none of the ratings in force.
        page.click("#save")
    assert Path(download.value.path()).read_text() == saved


def test_markup_stays_text_on_every_page(run, page):
    index = run(simulated=True, methods=[MARKUP], citations=[MARKUP])
    page.goto(index.as_uri())
    page.click("#show-table")
    assert MARKUP in page.inner_text("#table") and ODD_ID in listed(page)
    assert page.locator("img[src=x], td b").count() == 0
    page.locator("#table").get_by_text(ODD_ID).click()
    expect(page.locator("h1")).to_contain_text(ODD_ID)
    page.wait_for_load_state()
    assert page.evaluate("document.querySelector('.strip img').naturalWidth") > 0
    page.keyboard.press("r")
    expect(page.locator("#review-name")).to_have_text(ODD_ID)

    page.goto((index.parent / "scans" / "sub-broken.html").as_uri())
    assert page.inner_text("pre").endswith(f"Traceback {MARKUP}")
    assert "input.sha256" in page.inner_text("#provenance")
    for path in index.parent.rglob("*.html"):
        assert "<img src=x" not in path.read_text() and "Simulated data" in path.read_text()
        assert path.stat().st_size < 100_000


@pytest.mark.parametrize("section", ["#plots", "#maps"])
def test_a_point_leads_to_its_scan(run, page, section):
    page.goto(run().as_uri())
    canvas = page.locator(f"{section} canvas").first
    canvas.scroll_into_view_if_needed()
    page.wait_for_function("canvas => canvas.points.length", arg=canvas.element_handle())
    point = canvas.evaluate("canvas => canvas.points.find(point => scans.id[point.scan] === 'sub-noisy')")
    canvas.click(position={"x": point["x"], "y": point["y"]})
    expect(page.locator("h1")).to_contain_text("sub-noisy")
    expect(page.locator("#metrics .broken").first).to_contain_text("Noise (NCR)")


def test_a_cohort_in_which_nothing_worked_still_has_its_pages(tmp_path, page):
    scans = scans_table(["a"], status_quasiraw="failed", status_vbm="failed", tiv=np.nan, site=None)
    page.goto(write_reports(stored(tmp_path / "store", scans, assess_cohort(scans)), tmp_path).as_uri())
    assert listed(page) == ["a"]


def test_only_pages_that_change_are_written(run):
    def inodes():
        return {path.name: path.stat().st_ino for path in (run.root / "reports").rglob("*.*")}

    run()
    before = inodes()
    run()
    assert inodes() == before
    (run.root / "ratings.tsv").write_text("scan_id,rating\nsub-5,fail\n")
    run()
    assert {name for name, inode in inodes().items() if before[name] != inode} == {"index.html", "sub-5.html"}
    run(without=["sub-noisy"])
    assert before.keys() - inodes().keys() == {"sub-noisy.html", "sub-noisy.webp"}


def test_the_methods_follow_what_ran(run):
    (run.root / "models" / "ridge").mkdir(parents=True)
    (run.root / "models" / "ridge" / "report.html").touch()
    text = run(
        QCConfig(max_ncr=3.5, max_iqr=None),
        methods=["Eggs were peeled."],
        citations=["Hen 2020."],
        models=["cnn"],
    ).read_text()
    methods = text[text.index('<section id="methods">') : text.index("<dialog")]
    for words in (
        "Eggs were peeled.",
        "Hen 2020.",
        "engine phantom, version 7",
        "(NCR) below 3.5",
        "11 remained",
    ):
        assert words in methods
    for words in ("IQR", "Euler", "Rosen", "simulated", "Visual"):
        assert words not in methods
    assert "../models/ridge/report.html" in methods and "../models/cnn/report.html" in methods


def test_the_methods_name_no_rule_of_a_stream_that_did_not_run(tmp_path, measured):
    scans = scans_table(["sub-1"], status_vbm="skipped")
    store = stored(tmp_path / "store", scans, assess_cohort(scans, folders=measured))
    text = write_reports(store, tmp_path / "reports").read_text()
    assert "(NCR) below 4" in text and "(IQR) below 4" not in text


def test_a_biased_exclusion_is_marked():
    age = np.arange(100) * 0.8 + 5
    scans = pd.DataFrame(
        {"age": age, "site": ["A", "B"] * 50, "sex": None, "diagnosis": None, "qc_pass": age < 70}
    )
    groups = exclusions_by_group(scans)
    assert list(groups) == ["Site", "Age"]
    assert not groups["Site"]["biased"].any()
    assert groups["Age"].query("biased").index.tolist() == ["70 to 79", "80 to 89"]
    assert groups["Age"]["lost"].sum() == 18
