"""Prove a user's images: one scan through both engines' whole workflows, and a verdict."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from brainprep.cohort.find import find_scans
from brainprep.config import parse_config
from brainprep.containers import Tools
from brainprep.core.records import Record
from brainprep.engines.reference.comparison import COMPARISONS, Outputs
from brainprep.engines.registry import NATIVE, REFERENCE, stage_of
from brainprep.steps.plan import Plan
from brainprep.steps.records import read_record
from brainprep.workflow.launch import SOME_FAILED
from featurestore.errors import BrainprepError, UsageError
from featurestore.files import write_text

SETTINGS = "proof-settings.json"
# These replace what a user has set for a cohort. In a proof's own folder, anything may be redone.
_ONE_SCAN: dict[str, Any] = {
    "participants": None,
    "participant_label": [],
    "experiments": [],
    "retry_failed": True,
    "change_recipe": True,
}


def prove(scan: Path, folder: Path, settings: Mapping[str, Any], arguments: Sequence[str]) -> bool:
    """Run what is left to run, print each check, and say whether all passed. `arguments` are for the
    reference engine's `brainprep run`.
    """
    if (count := len(find_scans(scan))) > 1:
        raise UsageError(
            f"{scan} holds {count:,} scans.", "Name one: an adult's head with 1 mm voxels is best."
        )
    saved = folder / SETTINGS
    if not saved.exists() and any((folder / engine).exists() for engine in (NATIVE, REFERENCE)):
        raise UsageError(f"{folder} holds results that are not a proof's.", "Name a new folder.")
    config = parse_config({**settings, **_ONE_SCAN, "input": scan, "output": folder, "engine": REFERENCE})
    for stream in config.streams:
        _forget_other_images(folder / REFERENCE, stream, config.tools)
    write_text(saved, config.model_dump_json(indent=1) + "\n")

    native = _run(scan, folder, saved, NATIVE, [])
    for stream in config.streams:
        if (record := _record(native, stream)).status != "ok":
            raise UsageError(
                f"This scan cannot prove the {stream} stream. {record.reason}",
                "Choose another scan, or leave the stream out with --streams.",
            )
    return _verdict(_run(scan, folder, saved, REFERENCE, arguments), native)


def _verdict(reference: Plan, native: Plan) -> bool:
    wrong = [stream for stream in reference.config.streams if not _judge(reference, native, stream)]
    if wrong:
        print(f"\nNOT PROVEN: {', '.join(wrong)}. Do not run a cohort until you know why.")
    else:
        print(f"\nPROVEN on this scan: {', '.join(reference.config.streams)}.")
    print(f"Look at the pictures in {reference.layout.reports / 'index.html'}")
    return not wrong


def _forget_other_images(output: Path, stream: str, tools: Tools) -> None:
    """A run keeps the results of another build of the same version, but they prove nothing of this one."""
    digests = {f"{name}_image": tools.image(name).digest for name in stage_of(REFERENCE, stream).images}
    for path in output.glob(f"sub-*/**/*_desc-{stream}_status.json"):
        if not digests.items() <= Record.model_validate_json(path.read_bytes()).software.items():
            path.unlink()


def _run(scan: Path, folder: Path, settings: Path, engine: str, arguments: Sequence[str]) -> Plan:
    command = ["run", scan, folder / engine, "--engine", engine, "--config", settings, *arguments]
    status = subprocess.call([sys.executable, "-m", "brainprep", *map(str, command)], stdout=sys.stderr)
    if status not in (0, SOME_FAILED):
        error = UsageError if status == UsageError.exit_status else BrainprepError
        raise error(f"Nothing is proven: the {engine} engine's run stopped, for the reason above.")
    return Plan.load(folder / engine)


def _record(plan: Plan, stream: str) -> Record:
    scan, *others = plan.scans.values()
    if others or not (record := read_record(plan.layout, scan, stream)):
        raise BrainprepError(f"{plan.layout.root} holds no {stream} result of this scan alone.")
    return record


def _outputs(plan: Plan, stream: str) -> Outputs:
    (scan,) = plan.scans.values()
    return Outputs(
        _record(plan, stream).result, partial(plan.layout.derivative, scan, files=plan.stage(stream).files)
    )


def _judge(reference: Plan, native: Plan, stream: str) -> bool:
    record = _record(reference, stream)
    tools = record.recipe.get("tools") or {record.recipe["tool"]: record.recipe["version"]}
    print(f"\n{stream}: " + ", ".join(f"{name} {version}" for name, version in tools.items()))
    if record.status != "ok":
        print(f"  WRONG  {record.reason} See {reference.layout.root / 'logs' / stream}")
        return False
    checks = list(COMPARISONS[stream](_outputs(reference, stream), _outputs(native, stream)))
    print(*(f"  {check}" for check in checks), sep="\n")
    return all(check.passed for check in checks)
