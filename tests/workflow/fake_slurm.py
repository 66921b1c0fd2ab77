"""Slurm's commands, for faults that a real one cannot be made to show at will. No job is run.

The words are those of Slurm 22.05. FAKE_SLURM names a JSON file. Its `fates` give, for the end of a job's
comment, what becomes of each submission in turn; any further one completes. `submitted` collects them.
"""

import fcntl
import json
import os
import sys
from pathlib import Path

POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
REFUSALS = {
    "full": f"AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed: {POLICY}",
    "too long": f"QOSMaxWallDurationPerJobLimit\nsbatch: error: Batch job submission failed: {POLICY}",
    "timed out": "Batch job submission failed: Socket timed out on send/recv operation",
}
# State, node, reason and time of preemption.
SHOWN = {
    "timed out": "RUNNING|n1|None|N/A",
    "pending": "PENDING||AssocMaxWallDurationPerJobLimit|N/A",
    "cancelled unstarted": "CANCELLED||Priority|N/A",
    "grace": "FAILED|n1|NonZeroExitCode|2025-01-01T12:00:00",
    "saved, then timed out": "TIMEOUT|n1|TimeLimit|N/A",
    "oom step": "FAILED|n1|NonZeroExitCode|N/A",
}
FORGOTTEN = {"cancelled long ago": "CANCELLED by 1001|n1", "lost": None}


def sbatch(cluster, words):
    sys.stdin.read()
    comment = words[words.index("--comment") + 1]
    fate = next(
        (fates.pop(0) for end, fates in cluster["fates"].items() if comment.endswith(end) and fates), ""
    )
    cluster["submitted"].append({"comment": comment, "words": words, "fate": fate or "COMPLETED"})
    job_id = str(len(cluster["submitted"]))
    if fate == "oom step":
        log = words[words.index("--output") + 1].replace("%j", job_id)
        Path(log).write_text(f"slurmstepd: error: Detected 1 oom-kill event(s) in StepId={job_id}.0.\n")
    for file in () if fate else _files_of(comment):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).touch()
    if fate == "saved, then timed out":
        (checkpoint := Path(cluster["checkpoint"])).parent.mkdir(parents=True, exist_ok=True)
        checkpoint.touch()
    if fate in REFUSALS:
        return f"sbatch: error: {REFUSALS[fate]}"
    print(job_id)
    return None


def _files_of(comment):
    """What Snakemake looks for after a cohort step's job."""
    rule, _, name = comment.removeprefix("rule_").partition("_wildcards_")
    return {
        "store": [".brainprep/stamps/store", "store/manifest.json"],
        "report": [".brainprep/stamps/report", "reports/index.html"],
        "collect": [f".brainprep/stamps/model-{name}", f"models/{name}/metrics.json"],
    }.get(rule, [])


def squeue(cluster, _words):
    if cluster["silent_polls"]:
        cluster["silent_polls"] -= 1
        return "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
    for job_id, job in enumerate(cluster["submitted"], 1):
        if job["fate"] in SHOWN or job["fate"].isupper():
            print(job_id, SHOWN.get(job["fate"], f"{job['fate']}|n1|None|N/A"), "", sep="|")
    return None


def sacct(cluster, words):
    for job_id, job in enumerate(cluster["submitted"], 1):
        if "--allocations" in words and FORGOTTEN.get(job["fate"]):
            print(job_id, FORGOTTEN[job["fate"]], sep="|")


def scancel(cluster, words):
    for job_id in filter(str.isdigit, words):
        cluster["submitted"][int(job_id) - 1] |= {"fate": "cancelled unstarted", "cancelled": True}


def sinfo(cluster, words):
    print(cluster["partition"] if "--exact" in words else "PARTITION\nday*")


def scontrol(_cluster, _words):
    print("MaxArraySize            = 1001\nMinJobAge               = 300 sec")


COMMANDS = {command.__name__: command for command in (sbatch, squeue, sacct, scancel, sinfo, scontrol)}


class FakeSlurm:
    """The commands as programs in `folder`. They are found under the variables in `env`."""

    def __init__(self, folder, fates, *, partition, silent_polls=0, checkpoint=None):
        from tests.commands import write_script

        self._state = folder / "slurm.json"
        state = {"fates": fates, "submitted": [], "silent_polls": silent_polls, "partition": partition}
        self._state.write_text(json.dumps(state | {"checkpoint": str(checkpoint)}))
        for name in COMMANDS:
            write_script(folder / name, sys.executable, "-IS", __file__, name)
        path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | {"PATH": path, "FAKE_SLURM": str(self._state)}

    @property
    def submitted(self):
        return json.loads(self._state.read_text())["submitted"]


if __name__ == "__main__":
    with Path(os.environ["FAKE_SLURM"]).open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        state = json.load(file)
        complaint = COMMANDS[sys.argv[1]](state, sys.argv[2:])
        file.seek(0)
        json.dump(state, file)
        file.truncate()
    sys.exit(complaint)
