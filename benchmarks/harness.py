"""What every benchmark shares: the real data, the cost of a process, and a table of targets."""

import operator
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt, "==": operator.eq}


def real_data() -> Path:
    """The folder of real scans and tables."""
    if "BRAINPREP_TEST_DATA" not in os.environ:
        sys.exit("Set BRAINPREP_TEST_DATA to the folder of real scans and tables.")
    return Path(os.environ["BRAINPREP_TEST_DATA"]).resolve()


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def _usage(command: Sequence[object], **popen: Any) -> resource.struct_rusage:
    """Run a process, and return what it and those under it used."""
    process = subprocess.Popen([str(word) for word in command], **popen)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage


def cost_of(command: Sequence[object], **popen: Any) -> Cost:
    """Wall time of a whole process, and the peak memory of the largest process under it."""
    start = time.perf_counter()
    usage = _usage(command, **popen)
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def processor_seconds(command: Sequence[object]) -> float:
    """Of a whole process and those under it. Other work on the machine hardly changes it."""
    usage = _usage(command)
    return usage.ru_utime + usage.ru_stime


class Scorecard:
    """Prints each measure as it comes, and ends with exit status 1 if one missed its target."""

    def __init__(self) -> None:
        self.missed: list[str] = []

    def note(self, measure: str, value: float) -> None:
        print(f"{measure:<78} {value:>10.4g}", flush=True)

    def target(self, measure: str, value: float, comparison: str, target: float) -> None:
        met = _COMPARISONS[comparison](value, target)
        verdict = "met" if met else "MISSED"
        print(f"{measure:<78} {value:>10.4g}   target {comparison} {target:.4g}: {verdict}", flush=True)
        if not met:
            self.missed.append(measure)

    def finish(self) -> NoReturn:
        sys.exit(f"Missed: {'; '.join(self.missed)}" if self.missed else 0)
