"""One scan through each interface, at three voxel sizes, on a first run and after. Takes 3 minutes."""

import os
import shutil
import subprocess
import sys
from functools import partial

from nibabel.processing import resample_to_output

from benchmarks.harness import Scorecard, cost_of
from benchmarks.runs import ROOT, WORK, as_nifti, input_folder, real_scan
from brainprep.templates.prepare import prepare_templates

BRAINPREP = (sys.executable, "-m", "brainprep")


def main() -> None:
    card, work = Scorecard(), WORK / "one-scan"
    shutil.rmtree(work, ignore_errors=True)
    head = as_nifti(real_scan("aomic"))
    heads = {"1": head, "0.7": resample_to_output(head, 0.7), "2": as_nifti(real_scan("IXI012"))}
    scans = {mm: input_folder(work / f"input-{mm}", {"01": image}) for mm, image in heads.items()}
    templates = prepare_templates()
    (cache := work / "cache").mkdir()  # with no compiled kernels yet
    (cache / templates.name).symlink_to(templates)
    cost = partial(cost_of, env=os.environ | {"BRAINPREP_CACHE": str(cache)}, stdout=subprocess.DEVNULL)

    card.target("brainprep --help, s", min(cost([*BRAINPREP, "--help"]).seconds for _ in range(3)), "<", 0.4)
    card.note("brainprep check, s", cost([*BRAINPREP, "check", scans["1"]]).seconds)
    for label, mm in (("first", "1"), ("second", "1"), ("fine", "0.7"), ("coarse", "2")):
        seconds, peak_gb = cost([*BRAINPREP, "run", scans[mm], work / label])
        if label == "second":
            card.target(f"brainprep run, {label} ({mm} mm), s", seconds, "<=", 25)
        else:
            card.note(f"brainprep run, {label} ({mm} mm), s", seconds)
        card.target("  GB of the largest process", peak_gb, "<", 2)
    again = min(cost([*BRAINPREP, "run", scans["2"], work / "coarse"]).seconds for _ in range(3))
    card.target("The same again, with nothing to do, s", again, "<=", 1)
    card.note("brainprep status, s", cost([*BRAINPREP, "status", work / "coarse"]).seconds)
    snakemake = [sys.executable, "-m", "snakemake", "--quiet", "all", "--config"]
    settings = [f"input={scans['2']}", f"output={work / 'snakemake'}"]
    card.note("snakemake, coarse (2 mm), s", cost([*snakemake, *settings], cwd=ROOT).seconds)
    card.finish()


if __name__ == "__main__":
    main()
