"""What every FreeSurfer command needs: the licence, and a subjects folder of its own."""

from pathlib import Path

from brainprep.containers import Bind, Image
from brainprep.reference.workbench import INSIDE, Workbench

SUBJECT = "subject"
SYMMETRIC = "fsaverage_sym"
LICENCE = "/freesurfer-license.txt"

# Older versions of surfreg want the link in place, and newer ones want $FREESURFER.
_START = f"""
export FREESURFER="${{FREESURFER:-$FREESURFER_HOME}}"
ln -sfn "$FREESURFER_HOME/subjects/{SYMMETRIC}" {SYMMETRIC}
exec "$@"
"""


def freesurfer_bench(image: Image, licence: Path, scratch: Path, threads: int) -> Workbench:
    """A workbench whose folder is SUBJECTS_DIR."""
    env = {
        "FS_LICENSE": LICENCE,
        "SUBJECTS_DIR": INSIDE,
        "OMP_NUM_THREADS": str(threads),
        "USER": "brainprep",
    }
    return Workbench(image, scratch, env, [Bind(licence, LICENCE)], ("sh", "-c", _START, "sh"))
