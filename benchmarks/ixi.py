"""The main job on 91 real heads: failures, TIV against FreeSurfer's eTIV, and age. Takes 15 minutes."""

import json

import pandas as pd
from scipy.stats import pearsonr

from benchmarks.harness import Scorecard, real_data
from benchmarks.runs import WORK, run
from benchmarks.structures_runs import both_sides
from featurestore import Store

FAILED_IN_FREESURFER = ["sub-IXI485", "sub-IXI575"]
AGE_EFFECTS = {
    "hippocampus": -1, "thalamus": -1, "putamen": -1, "caudate": -1,
    "lateral_ventricle": 1, "third_ventricle": 1, "wm_hypointensities": 1,
}  # fmt: skip


def freesurfer() -> pd.DataFrame:
    return pd.read_csv(real_data() / "tables/ixi_freesurfer.csv", index_col=0)


def score_age_effects(card: Scorecard, store: Store) -> None:
    """Volumes of both sides together, scaled by TIV. A known effect must show, with its sign, at p < 0.01."""
    table = store.table("structures")
    card.note("Structures that are missing", table.isna().sum(axis=None))
    for kind, sign in AGE_EFFECTS.items():
        volumes = table[both_sides(kind)].sum(axis=1, skipna=False).dropna()
        ages = store.scans.loc[volumes.index, "age"]
        effect = pearsonr(ages, volumes, alternative="greater" if sign > 0 else "less")
        card.note(f"{kind}: mean, ml", volumes.mean())
        card.note(f"{kind} against age: correlation", effect.statistic)
        card.target(f"{kind} against age: one-sided p", effect.pvalue, "<", 0.01)


def main() -> None:
    card, output = Scorecard(), WORK / "ixi"
    store = run(real_data() / "ixi-2mm", output, "quasiraw,vbm", train=True)
    scans = store.scans
    card.target("Scans that failed", (scans["status"] != "ok").sum(), "==", 0)
    card.note("Scans that QC excludes", (~scans["qc_pass"]).sum())
    both = scans.join(freesurfer()["eTIV"].drop(FAILED_IN_FREESURFER) / 1000, how="inner")
    card.target("TIV against eTIV: rank correlation", both["tiv"].corr(both["eTIV"], "spearman"), ">=", 0.95)
    card.note("TIV / eTIV, mean", (both["tiv"] / both["eTIV"]).mean())
    card.note("GMV / TIV against age: correlation", (scans["gmv"] / scans["tiv"]).corr(scans["age"]))
    score_age_effects(card, store)
    ridge, cnn = (
        json.loads((output / f"models/age-{m}/metrics.json").read_bytes()) for m in ("ridge", "cnn")
    )
    card.target("Age from vbm, ridge: cross-validated error, years", ridge["internal"]["mae"], "<", 9.8)
    card.note("Age from vbm, small CNN", cnn["internal"]["mae"])
    card.note("Age, ignoring the image", ridge["baseline"]["internal"]["mae"])
    card.finish()


if __name__ == "__main__":
    main()
