"""How long `brainprep view` takes to show a 1 mm head, in browsers that draw without a graphics card.

python -m benchmarks.viewer [OUTPUT SCAN]

Without arguments, it takes the AOMIC head of `runs.two_heads`.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webdriver import WebDriver

from benchmarks.browsers import browser, installed_browsers, served
from benchmarks.harness import Scorecard
from benchmarks.runs import two_heads

SETTLING_SECONDS = 3  # for a browser that has just started, and for a reviewer's look at a scan
# It ends once the slices' pixels can be read back, which waits for all drawing.
UNTIL_DRAWN = """
const done = arguments[0];
(function poll() {
  if (!document.querySelector("#volume-place dt")) return setTimeout(poll, 10);
  const gl = document.getElementById("volume-canvas").getContext("webgl2");
  gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
  done();
})();
"""


def viewer(output: Path, scan_id: str, card: Scorecard) -> None:
    for name in installed_browsers():
        with (
            TemporaryDirectory() as downloads,
            browser(name, Path(downloads)) as driver,
            served(output, scan_id) as address,
        ):
            time.sleep(SETTLING_SECONDS)
            start = time.perf_counter()
            driver.get(address)
            card.target(f"From the address to {scan_id}'s slices, {name}, s", _since(start, driver), "<", 2)
            time.sleep(SETTLING_SECONDS)
            is_first = driver.find_element(By.ID, "review-place").text.startswith("1 of")
            start = time.perf_counter()
            ActionChains(driver).send_keys(Keys.RIGHT if is_first else Keys.LEFT).perform()
            card.target("  its neighbour in the queue, s", _since(start, driver), "<", 2)


def _since(start: float, driver: WebDriver) -> float:
    driver.execute_async_script(UNTIL_DRAWN)
    return time.perf_counter() - start


if __name__ == "__main__":
    scorecard = Scorecard()
    output, scan_id = sys.argv[1:] or (two_heads(), "sub-aomic")
    viewer(Path(output), str(scan_id), scorecard)
    scorecard.finish()
