"""Scans per hour for quasi-raw with VBM, on 2 cores, beside the ANTs chain. Takes 6 minutes."""

import shutil
from itertools import cycle

from benchmarks.harness import Scorecard, cost_of
from benchmarks.runs import WORK, as_nifti, input_folder, peer_templates, real_scan, run_command, run_peer

HEADS = {f"{name}{copy}": name for copy in "ab" for name in ("aomic", "large")}  # raw, 1 mm
COHORT = 20  # scans, over which the start and the end of a run count for little


def main() -> None:
    card, work = Scorecard(), WORK / "volume-speed"
    shutil.rmtree(work, ignore_errors=True)
    scans = input_folder(work / "input", {label: as_nifti(real_scan(name)) for label, name in HEADS.items()})
    templates = peer_templates()
    ours = cost_of([*run_command(scans, work / "output", "quasiraw,vbm"), "--cores", 2])
    card.note("brainprep run, with QC, store and report: seconds a scan", ours.seconds / len(HEADS))
    (cohort := work / "cohort").mkdir()
    for number, path in zip(range(COHORT), cycle(sorted(scans.iterdir())), strict=False):
        shutil.copyfile(path, cohort / f"sub-{number}_T1w.nii.gz")
    many = cost_of([*run_command(cohort, work / "cohort-output", "quasiraw,vbm"), "--cores", 2])
    card.note(f"The same on {COHORT} scans", many.seconds / COHORT)

    jobs = [(scans / f"sub-{label}_T1w.nii.gz", templates, work / "peer" / label) for label in HEADS]
    peers = []
    for processes, threads, some in ((2, 1, jobs), (1, 2, jobs[:2])):
        peers.append(
            run_peer("ants_chain.py", some, processes=processes, threads=threads).seconds / len(some)
        )
        card.note(f"ANTs chain, {processes} process(es) of {threads} thread(s): seconds a scan", peers[-1])
    card.target(
        "Scans per hour, times the ANTs chain's best", min(peers) * len(HEADS) / ours.seconds, ">=", 7
    )
    card.target(f"The same on {COHORT} scans", min(peers) * COHORT / many.seconds, ">=", 7)
    card.target("Peak memory of a job, GB", max(ours.peak_gb, many.peak_gb), "<", 2)
    card.finish()


if __name__ == "__main__":
    main()
