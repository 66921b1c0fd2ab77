"""Real browsers, driven through WebDriver, for the tests and benchmarks of the pages."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.remote.webdriver import WebDriver

# For each browser, the names of each program that it needs. Firefox has WebGL only with a screen.
PROGRAMS = {
    "chromium": (("chromium", "google-chrome"), ("chromedriver",)),
    "firefox": (("firefox-esr", "firefox"), ("geckodriver",), ("Xvfb",)),
}
WINDOW = (1440, 1000)


def missing_programs(name: str) -> list[str]:
    return [names[0] for names in PROGRAMS[name] if not any(map(shutil.which, names))]


def installed_browsers() -> Iterator[str]:
    """For a benchmark, which says what it leaves out."""
    for name in PROGRAMS:
        if missing := missing_programs(name):
            print(f"Not measured in {name}, which needs {', '.join(missing)}.", flush=True)
        else:
            yield name


@contextmanager
def browser(name: str, downloads: Path) -> Iterator[WebDriver]:
    """A browser with a new profile. It draws in software, and is never downloaded."""
    binary, driver, *_ = (next(filter(None, map(shutil.which, names))) for names in PROGRAMS[name])
    with ExitStack() as stack:
        if name == "chromium":
            started: WebDriver = _chromium(binary, driver, downloads)
        else:
            started = _firefox(binary, driver, downloads, stack.enter_context(_virtual_screen()))
        stack.enter_context(started).set_window_size(*WINDOW)
        yield started


@contextmanager
def served(output: Path, *arguments: str) -> Iterator[str]:
    """The address that `brainprep view` prints, for as long as it runs."""
    command = [sys.executable, "-m", "brainprep", "view", str(output), *arguments, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().removeprefix("Open ").strip()
        finally:
            server.terminate()


def _chromium(binary: str, driver: str, downloads: Path) -> WebDriver:
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "enable-unsafe-swiftshader", "disable-component-update", "disable-dev-shm-usage"]
    for flag in [*flags, "no-sandbox"] if os.geteuid() == 0 else flags:
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def _firefox(binary: str, driver: str, downloads: Path, display: str) -> WebDriver:
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.set_preference("webgl.force-enabled", True)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver, env=os.environ | {"DISPLAY": display}))


@contextmanager
def _virtual_screen() -> Iterator[str]:
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1600x1200x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()
