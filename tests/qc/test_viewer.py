"""`brainprep view`, in real browsers."""

import select
import shutil
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import nibabel as nib
import numpy as np
import pytest
from selenium.webdriver import Keys

from benchmarks.browsers import served
from featurestore import Store
from qc.ratings import RatingsFile
from tests import commands
from tests.commands import eventually
from tests.qc.viewed import CENTRE, IDS, POINTS, write_output

CANVAS, NAME, REGION = "#volume-canvas", "#review-name", "#volume-place .region"
YELLOW, CYAN = [255, 224, 70], [90, 235, 255]


@pytest.fixture(scope="module")
def serving(tmp_path_factory, templates):
    output = write_output(tmp_path_factory.mktemp("viewed"))
    with served(output) as address:
        yield output, address


@pytest.fixture
def viewer(serving):
    (serving[0] / "ratings.tsv").unlink(missing_ok=True)
    shutil.rmtree(serving[0] / "edits", ignore_errors=True)
    return serving


@contextmanager
def tunnel(address):
    """The same page on another local port, to which bytes are passed on as `ssh -L` passes them."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as far, suppress(OSError):
                other = {self.request: far, far: self.request}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.daemon_threads = True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    try:
        yield urlsplit(address)._replace(netloc=f"localhost:{relay.server_address[1]}").geturl()
    finally:
        relay.shutdown()
        relay.server_close()


def expect_ratings(output, expected):
    def lines():
        return {key: line[:2] for key, line in RatingsFile(output / "ratings.tsv", IDS).lines.items()}

    eventually(lines, expected.__eq__)


def wait_until_saved(tab):
    eventually(lambda: tab.run("sessionStorage.length") == 0)


def large_plane(tab):
    picture = tab.picture(CANVAS)
    return picture[:, : int(0.66 * picture.shape[1])]


def pixels_in(tab, colour):
    """The (column, row) of each pixel of the large plane that has this colour."""
    return np.argwhere(abs(large_plane(tab) - colour).max(axis=-1) < 20)[:, ::-1]


def test_volumes_open_from_a_scan_s_page_with_left_on_the_left(viewer, tab):
    with tunnel(viewer[1]) as address:
        tab.open(address.replace("index.html", "scans/sub-a.html"))
        tab.press("v")
        tab.expect(REGION, "Right Cerebral White Matter")
        left, right = (function(pixels_in(tab, YELLOW)[:, 0]) for function in (np.min, np.max))
        middle, per_mm = (left + right) / 2, (right - left) / 110
        tab.press("1", "3", "5")
        ring = eventually(lambda: pixels_in(tab, CYAN), len)
        ball = eventually(lambda: pixels_in(tab, YELLOW), len)
        assert (ball[:, 0].mean() - middle) / per_mm == pytest.approx(-30, abs=3)
        assert (ring[:, 0].mean() - middle) / per_mm == pytest.approx(30, abs=3)
        tab.mouse_at(CANVAS, *ball.mean(axis=0)).perform()
        tab.expect(REGION, "left hippocampus")

        tab.press("+")
        assert np.ptp(pixels_in(tab, YELLOW)[:, 0]) == pytest.approx(1.4 * np.ptp(ball[:, 0]), rel=0.05)
        tab.press("o")
        assert len(pixels_in(tab, YELLOW)) == len(pixels_in(tab, CYAN)) == 0
        before = large_plane(tab).mean()
        tab.find("#volume-white").send_keys(Keys.END)
        assert large_plane(tab).mean() == pytest.approx(0.7 * before, rel=0.1)

        tab.press("b", "n", "NA", Keys.ENTER)
        tab.expect(NAME, "sub-b")
        expect_ratings(viewer[0], {("sub-a", "all"): ("fail", "NA")})
        tab.press(Keys.LEFT, Keys.LEFT)
        eventually(lambda: tab.value("#volume-background") == "input" and not tab.texts("#volume-status"))
        assert tab.texts(NAME) == ["sub-failed"] and tab.texts("#volume-layers label") == []
        tab.driver.back()
        tab.expect("h1", "sub-a")


def test_a_drawing_is_saved_where_it_was_drawn_and_is_never_left_behind(viewer, tab):
    output, address = viewer
    tab.open(f"{address}?review=sub-a&show=volumes")
    tab.expect(REGION, "White Matter")
    edge = pixels_in(tab, YELLOW)
    middle, per_mm = (edge.min(axis=0) + edge.max(axis=0)) / 2, np.ptp(edge[:, 0]) / 110
    tab.choose("#edit-kind", "Draw: lesion mask")
    tab.expect("#edit-pens", "lesion")
    tab.click("#edit-ball")
    tab.press("]" * 17)
    for x_mm in (-30, 30):
        tab.mouse_at(CANVAS, middle[0] + x_mm * per_mm, middle[1]).click().perform()
    tab.press("z", "g", Keys.RIGHT, Keys.ESCAPE)
    tab.expect("#review-message", "Save or discard")
    tab.press("w")
    tab.expect("#edit-message", "Saved")
    lesion = nib.load(output / "edits/sub-a_desc-lesion_mask.nii.gz").get_fdata() > 0
    assert POINTS[lesion].mean(axis=0) - CENTRE == pytest.approx([-30, 0, 0], abs=3.5)
    assert lesion.sum() * 27 == pytest.approx(4 / 3 * np.pi * 10**3, rel=0.15)
    assert tab.texts(NAME) == ["sub-a"] and not (output / "ratings.tsv").exists()
    tab.press(Keys.RIGHT, Keys.LEFT)
    tab.expect("#edit-message", "waits for a run")


def test_two_reviewers_keep_each_other_s_ratings(viewer, tab):
    output, address = viewer
    tab.open(f"{address}?review=sub-a")
    eventually(lambda: tab.run("performance.getEntriesByType('resource').some(e => /ratings$/.test(e.name))"))
    (output / "ratings.tsv").write_text("scan_id,rating,note\nsub-a,fail,theirs\nsub-gone,pass,\n")
    theirs = {("sub-a", "all"): ("fail", "theirs"), ("sub-gone", "all"): ("pass", "")}
    tab.press("g", "g")
    tab.expect("#review-notices", "sub-a, all: yours is good; the file's is bad")
    expect_ratings(output, theirs | {("sub-b", "all"): ("pass", "")})
    tab.click("#review-notices button", "Keep the file's")
    tab.press(Keys.LEFT, "u", "b", Keys.LEFT, "u")  # Each key comes before the last one's answer.
    wait_until_saved(tab)
    expect_ratings(output, theirs)
    tab.press(Keys.ESCAPE)
    tab.expect("#pending", "new ratings of 1 scan")


def test_ratings_outlive_the_server(viewer, tab):
    tab.expected_errors = ["ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "ERR_SOCKET_NOT_CONNECTED"]
    with served(viewer[0]) as address:
        tab.open(f"{address}?review=sub-a")
    tab.press("b")
    tab.expect("#review-notices", "Not saved to ratings.tsv")
    assert "sub-a\tall\tfail" in tab.download(lambda: tab.press("s"))
    tab.press(Keys.LEFT, "u")  # or the tab would ask before it closes


def run(root):
    command = [commands.python(), "-m", "brainprep", "run", root / "in", root / "out", "--cores", "1"]
    commands.run(*command, status=3)  # One scan fails.
    return Store(root / "out/store", include="all")


@pytest.fixture
def real_run(tmp_path, real_data, templates):
    """Two scans of one person under different ids, and a file that is cut short."""
    root = tmp_path
    (root / "in").mkdir()
    for name in ("1003", "1023"):
        source = real_data / f"miccai2012/{name}_T1w.nii.gz"
        shutil.copy(source, root / f"in/sub-{name}_T1w.nii.gz")
    (root / "in/sub-cut_T1w.nii.gz").write_bytes(source.read_bytes()[:500_000])
    run(root)
    return root


@pytest.mark.full
@pytest.mark.parametrize("window", ["chromium"], indirect=True)
def test_real_anatomy_is_seen_rated_edited_and_redone(real_run, tab):
    output = real_run / "out"
    tab.expected_errors = ["sub-cut"]
    with served(output) as address:
        tab.open(address)
        tab.expect("#repeats", "sub-1023")
        tab.click("#gallery button")
        tab.press("v")
        tab.expect(NAME, "sub-cut")
        eventually(lambda: tab.texts("#volume-status"), lambda texts: texts not in ([], ["Loading…"]))

        tab.open(address.replace("index.html", "scans/sub-1003.html"))
        tab.expect("#pictures", "Hippocampi")
        tab.press("v")
        eventually(lambda: "".join(tab.texts(REGION)))
        tab.press("g", Keys.LEFT)
        tab.expect(NAME, "sub-1003")
        eventually(lambda: "".join(tab.texts(REGION)))
        edge = pixels_in(tab, YELLOW)
        spot = edge.min(axis=0) + np.ptp(edge, axis=0) * [0.15, 0.5]
        tab.press("5")
        eventually(lambda: len(pixels_in(tab, CYAN)) > 2000)
        tab.press("5")
        tab.choose("#edit-kind", "Draw: white-matter correction")
        tab.expect("#edit-pens", "white matter")
        tab.mouse_at(CANVAS, *spot).click().perform()
        tab.expect(REGION, "Left")
        tab.press("w")
        tab.expect("#edit-message", "Saved")

        store = run(real_run)
        assert store.scans["edits"].dropna().to_dict() == {"sub-1003": "white_matter"}
        assert store.decisions.query("rating_outdated")["stream"].tolist() == ["surface"]
        tab.driver.refresh()
        tab.expect("#review-badges", "out of date")
        tab.expect("#edit-message", "applied")
        tab.press("g")
        wait_until_saved(tab)
    assert not run(real_run).decisions["rating_outdated"].any()
