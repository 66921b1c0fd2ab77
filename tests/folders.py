"""What a folder holds, for comparing it before and after."""

import json
import subprocess
import sys
from pathlib import Path


def bytes_in(folder, pattern="*"):
    """Each file's content, by its path in the folder."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob(pattern) if p.is_file()}


def snapshot(folder):
    """Names, times and contents, of folders too."""
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def bids_errors(folder, subjects=1):
    """Those of the BIDS validator, which has to find at least this many subjects."""
    validator = Path(sys.executable).with_name("bids-validator-deno")
    report = json.loads(subprocess.run([validator, folder, "--format", "json"], capture_output=True).stdout)
    assert len(report["summary"]["subjects"]) >= subjects
    return [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]
