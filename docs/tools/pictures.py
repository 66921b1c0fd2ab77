"""Make the manual's pictures: `python -m docs.tools.pictures FOLDER`, after the tutorial was followed there.

All are of simulated data. None shows a template or an atlas, whose terms are not this project's.
"""

import io
import re
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageOps
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.support.select import Select

from benchmarks.browsers import browser, served
from benchmarks.viewer import UNTIL_DRAWN
from brainprep.analysis import fit_norms, fit_stats
from featurestore import FEATURES, Store, Writer
from featurestore.schema import longitudinal
from qc.report import write_reports

DOCS = Path(__file__).absolute().parents[1]
WINDOW = (1100, 820)
SCAN = "sub-sim004"
HIPPOCAMPI_AND_VENTRICLE = "*hippocampus, left_lateral_ventricle"
# Hides all of a page but for some elements and those that hold them, and returns the height that they reach.
SHOW_ONLY = """
const shown = [...document.querySelectorAll(arguments[0])].slice(0, arguments[1]);
for (const element of document.body.querySelectorAll("*"))
  if (!shown.some(one => one.contains(element) || element.contains(one))) element.style.display = "none";
return Math.max(...shown.map(one => one.getBoundingClientRect().bottom));
"""


def save(name: str, png: bytes, height: float | None = None) -> None:
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image = image.crop((0, 0, image.width, min(image.height, round(height or image.height))))
    image = ImageOps.expand(image, (0, 0, 0, 24), "white")
    ImageDraw.Draw(image).text((6, image.height - 20), "Simulated data", "grey", font_size=14)
    image.save(DOCS / "pictures" / f"{name}.webp", quality=80, method=6)


def save_part(driver: WebDriver, name: str, page: Path, selector: str, count: int) -> None:
    driver.get(page.as_uri())
    height = driver.execute_script(SHOW_ONLY, selector, count)
    time.sleep(2)  # plots are drawn when they come into view
    save(name, driver.get_screenshot_as_png(), height + 10)


def tutorial_figure(folder: Path) -> None:
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    with chdir(folder):
        exec(code, {})
    save("ageing", (folder / "ageing.png").read_bytes())


def features(output: Path) -> None:
    store = Store(output)
    figure, rows = plt.subplots(1, 4, figsize=(10, 3), facecolor="black", layout="constrained")
    for axes, name in zip(rows.reshape(2, 2), ("quasiraw", "vbm"), strict=True):
        volume = store.array(name)[SCAN][0, ::-1]  # the person's left on the left
        cuts = volume[:, :, volume.shape[2] * 9 // 20], volume[:, volume.shape[1] // 2]
        for axis, cut in zip(axes, cuts, strict=True):
            axis.imshow(cut.T, cmap="gray", origin="lower", vmax=1.2 if name == "vbm" else None)
            axis.set_title(name, color="white")
            axis.axis("off")
            axis.set_anchor("N")
    figure.savefig(png := io.BytesIO(), dpi=100)
    save("features", png.getvalue())


def viewer(driver: WebDriver, output: Path) -> None:
    with served(output, SCAN) as address:
        driver.get(address)
        driver.execute_async_script(UNTIL_DRAWN)
        ActionChains(driver).send_keys("12").pause(3).perform()  # tissues in place of the mask
        driver.execute_async_script(UNTIL_DRAWN)
        save("viewer", driver.get_screenshot_as_png())

        ActionChains(driver).send_keys("2").perform()
        Select(driver.find_element(By.ID, "edit-kind")).select_by_value("lesion")
        time.sleep(3)
        stroke = ActionChains(driver).send_keys("]]]")
        stroke.move_to_element_with_offset(driver.find_element(By.ID, "volume-canvas"), -250, -110)
        stroke.click_and_hold().move_by_offset(15, 20).move_by_offset(5, 25).release().perform()
        driver.execute_async_script(UNTIL_DRAWN)
        save("edit", driver.get_screenshot_as_png())
        driver.find_element(By.ID, "edit-discard").click()


def simulated_tables(output: Path) -> Path:
    """Volumes from a formula, for 300 people, of whom 30 are patients and 40 have three visits."""
    random, structures = np.random.default_rng(0), FEATURES["structures"]
    is_ventricle = np.array(["ventricle" in name for name in structures.columns])
    rows = []
    with Writer(output / "store") as writer:
        for feature in (structures, longitudinal(structures)):
            writer.define(feature, {"engine": "simulated"})
        for person, age in enumerate(random.uniform(20, 85, 300)):
            is_patient, tiv = person % 10 == 0, random.normal(1500, 120)
            atrophy = ((age - 20) / 65) ** 2 * 0.2 + 0.18 * is_patient
            own = random.normal(np.where(is_ventricle, 4, -1) * atrophy, np.where(is_ventricle, 0.25, 0.05))
            yearly = np.where(is_ventricle, 3, -1) * (0.005 + 0.025 * is_patient)
            for visit in range(3 if person < 40 else 1):
                scan_id = f"sub-{person:03}_ses-{visit}"
                measured = own + visit * yearly + random.normal(0, 0.004, own.shape)
                values = np.where(is_ventricle, 7, 4) * np.exp(measured) * tiv / 1500
                for name in writer.features:
                    writer.put(name, scan_id, values, input_sha256=scan_id)
                rows.append((scan_id, f"sub-{person:03}", age + visit, tiv, "AD" if is_patient else "CN"))
        scans = pd.DataFrame(rows, columns=["scan_id", "participant_id", "age", "tiv", "diagnosis"])
        writer.set_scans(scans.assign(simulated=True, status_vbm="ok", tiv_long=scans["tiv"]))
    return output


def analyses(driver: WebDriver, output: Path) -> None:
    chosen = {"features": "structures", "columns": HIPPOCAMPI_AND_VENTRICLE}
    stats = fit_stats(output, **chosen, formula="diagnosis + age + tiv", test="diagnosis", name="patients")
    save_part(driver, "stats", stats.folder / "report.html", "h1, .verdict, .table, .plots", 4)
    norms = fit_norms(output, **chosen, controls="diagnosis == 'CN'")
    save_part(driver, "norms", norms.folder / "report.html", ".plots:last-of-type figure", 3)
    reports = write_reports(Store(output, include="all"), output / "reports", simulated=True).parent
    save_part(driver, "change", reports / "change.html", "h1, #trajectories", 2)


def main(folder: Path) -> None:
    output = folder / "OUTPUT"
    tutorial_figure(folder)
    features(output)
    with TemporaryDirectory() as scratch, browser("chromium", Path(scratch)) as driver:
        driver.set_window_size(*WINDOW)
        driver.set_script_timeout(120)
        driver.get((output / "reports/index.html").as_uri())
        save("report", driver.get_screenshot_as_png())
        save_part(driver, "metrics", output / "reports/index.html", "#plots > :nth-child(n + 3)", 2)
        save_part(driver, "model", output / "models/age-ridge/report.html", "h1, .verdict, figure", 5)
        analyses(driver, simulated_tables(Path(scratch) / "tables"))
        viewer(driver, output)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
