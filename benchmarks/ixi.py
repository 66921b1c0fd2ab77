"""The main job on 91 real heads: failures, TIV against FreeSurfer's eTIV, and age. Takes 15 minutes."""

import json

import pandas as pd

from benchmarks.harness import Scorecard, real_data
from benchmarks.runs import WORK, run

FAILED_IN_FREESURFER = ["sub-IXI485", "sub-IXI575"]


def freesurfer() -> pd.DataFrame:
    return pd.read_csv(real_data() / "tables/ixi_freesurfer.csv", index_col=0)


def main() -> None:
    card, output = Scorecard(), WORK / "ixi"
    scans = run(real_data() / "ixi-2mm", output, "quasiraw,vbm", train=True).scans
    card.target("Scans that failed", (scans["status"] != "ok").sum(), "==", 0)
    card.note("Scans that QC excludes", (~scans["qc_pass"]).sum())
    both = scans.join(freesurfer()["eTIV"].drop(FAILED_IN_FREESURFER) / 1000, how="inner")
    card.target("TIV against eTIV: rank correlation", both["tiv"].corr(both["eTIV"], "spearman"), ">=", 0.95)
    card.note("TIV / eTIV, mean", (both["tiv"] / both["eTIV"]).mean())
    card.note("GMV / TIV against age: correlation", (scans["gmv"] / scans["tiv"]).corr(scans["age"]))
    ridge, cnn = (
        json.loads((output / f"models/age-{m}/metrics.json").read_bytes()) for m in ("ridge", "cnn")
    )
    card.target("Age from vbm, ridge: cross-validated error, years", ridge["internal"]["mae"], "<", 9.8)
    card.note("Age from vbm, small CNN", cnn["internal"]["mae"])
    card.note("Age, ignoring the image", ridge["baseline"]["internal"]["mae"])
    card.finish()


if __name__ == "__main__":
    main()
