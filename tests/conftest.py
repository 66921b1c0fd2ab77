"""What tests of several folders share. Fixtures import what they need, so that one file starts quickly."""

import gc
import os
import shutil
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
pytest.register_assert_rewrite("tests.commands", "tests.folders", "tests.qc.result_pages")

# Each name is a file or a folder, whose tests share slow fixtures and so go to one worker. Any other file is
# a group too. The longest start first, so that the workers end together.
LONGEST_FIRST = (
    "cluster",
    "manual/test_install.py",
    "manual/test_tutorial.py",
    "reference",
    "learn/test_training.py",
    "learn/test_manual.py",
    "qc",
    "workflow/test_real_run.py",
    "workflow/test_faults.py",
    "native/test_streams.py",
    "exchange",
)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    def group_of(item):
        file = item.nodeid.partition("::")[0].removeprefix("tests/")
        return next((name for name in LONGEST_FIRST if file.startswith(name)), file)

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    ranks = {name: rank for rank, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: ranks.get(group_of(item), len(ranks)))


def pytest_collection_finish():
    from brainprep.core.allocator import keep_freed_memory

    gc.freeze()  # or each full collection would walk through all of torch, pandas and matplotlib
    gc.set_threshold(20_000)
    keep_freed_memory()


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power."""
    with mock.patch.object(os, "fsync", lambda _descriptor: None):
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans and tables. Without it a test is skipped, except in CI, where it fails."""
    folder = os.environ.get("BRAINPREP_TEST_DATA")
    if folder:
        return Path(folder).resolve()
    if os.environ.get("CI"):
        pytest.fail("CI needs BRAINPREP_TEST_DATA")
    pytest.skip("BRAINPREP_TEST_DATA is not set")


@pytest.fixture(scope="session")
def templates():
    """The template cache, which is filled from the package index on first use."""
    from brainprep.templates.prepare import prepare_templates

    return prepare_templates()


@pytest.fixture(scope="session")
def commands_built_once():
    """Typer would build every command's parser at each call."""
    import typer.main

    with mock.patch.object(typer.main, "get_command", cache(typer.main.get_command)):
        yield


@pytest.fixture
def brainprep(commands_built_once, monkeypatch, capfd):
    """Runs the command line in this process, and returns its exit status and all that it printed."""
    from brainprep.cli.main import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["brainprep", *map(str, words)])
        with mock.patch.dict(os.environ), pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def first_store(tmp_path_factory):
    from tests.store.cohorts import write

    return write(tmp_path_factory.mktemp("six") / "store", range(1, 7))


@pytest.fixture
def path(first_store, tmp_path):
    """A store of six simulated scans, with a small volume and a table of two columns."""
    return shutil.copytree(first_store, tmp_path / "out" / "store")


@pytest.fixture
def study(tmp_path, templates):
    """Two tiny scans that have not been run."""
    from tests.workflow.study import Study

    return Study.of_two(tmp_path)


@pytest.fixture(scope="module")
def unrendered_figures():
    """Figures are composed, but saved empty, unless a test asks for `rendered_figures`."""
    from matplotlib.figure import Figure

    def save_nothing(_figure, file, **_options):
        if isinstance(file, Path):
            file.touch()

    savefig = Figure.savefig
    with mock.patch.object(Figure, "savefig", save_nothing):
        yield savefig


@pytest.fixture
def rendered_figures(unrendered_figures, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", unrendered_figures)


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.full)])
def window(request, tmp_path_factory):
    from benchmarks.browsers import browser, missing_programs
    from tests.qc.browsing import Tab

    if missing := missing_programs(request.param):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Not on the PATH: {', '.join(missing)}")
    downloads = tmp_path_factory.mktemp("downloads")
    with browser(request.param, downloads) as driver:
        yield Tab(driver, downloads)


@pytest.fixture
def tab(window):
    """A new tab. In Chromium, which has a log, an error or a missing file fails the test."""
    driver = window.driver
    first = driver.window_handles[0]
    driver.switch_to.new_window("tab")
    window.expected_errors = []
    yield window
    errors = [entry["message"] for entry in driver.get_log("browser")] if driver.name == "chrome" else []
    for handle in set(driver.window_handles) - {first}:
        driver.switch_to.window(handle)
        driver.close()
    driver.switch_to.window(first)
    assert [error for error in errors if not any(text in error for text in window.expected_errors)] == []
