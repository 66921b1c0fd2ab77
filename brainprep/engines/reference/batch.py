"""The batch file that CAT12 runs, and the command that starts its standalone version."""

import re

from brainprep.engines.reference.results.cat12 import CatSettings
from brainprep.engines.reference.workbench import INSIDE

SCAN_FOLDER, STEM = "scan", "T1"  # in a folder named `anat`, CAT12 would put its results elsewhere
SETTINGS = CatSettings()

# SPM's own launcher, because cat_standalone.sh hides its exit status. The runtime's cache goes to the job's
# private home. Images that do not export SPMROOT and MCRROOT keep the two in these folders.
_START = """
for spm in "$SPMROOT"/run_spm*.sh /opt/spm/run_spm*.sh /opt/cat12/run_spm*.sh; do [ -f "$spm" ] && break; done
for mcr in "$MCRROOT" /opt/mcr/*; do [ -d "$mcr/runtime" ] && break; done
MCR_CACHE_ROOT="$HOME" MCR_INHIBIT_CTF_LOCK=1 SPM_HTML_BROWSER=0 exec "$spm" "$mcr" "$@"
"""
LAUNCHER = ("sh", "-c", _START, "sh")

# The standalone version is always in expert mode, which nests the fields like this from 12.8.
# What is not named keeps the version's default.
_FIELDS = {
    "nproc": 0,  # or CAT12 starts child jobs, and returns before they end
    "extopts.segmentation.WMHC": SETTINGS.wmhc,
    "extopts.registration.vox": 1.5,
    "extopts.registration.bb": 12,  # the template's own 113x137x113, which is then padded
    "extopts.admin.ignoreErrors": 0,  # or a step that fails is replaced by a cruder one
    "extopts.admin.print": 0,  # the PDF needs a display
    "output.surface": 0,
    "output.GM.mod": 1,  # affine and non-linear
    "output.WM.mod": 0,
    "output.label.native": 1,
    "output.atlas.native": 1,
    "output.ROImenu.atlases.neuromorphometrics": 1,
    "output.ROImenu.atlases.lpba40": 0,
    "output.ROImenu.atlases.cobra": 0,
    "output.ROImenu.atlases.hammers": 0,
}
_MODULE = "matlabbatch{1}.spm.tools.cat.estwrite"


def batch_text(*, with_scan: bool = True) -> str:
    """The batch. Without its scan it only prints the version, and any fields that this version lacks."""
    lines = [
        "cat_get_defaults('extopts.send_info', 0);",  # telemetry
        "[cat_release, cat_revision] = cat_version;",
        r"fprintf('%s r%s\n', cat_release, num2str(cat_revision));",
        *(f"{_MODULE}.{name} = {value:g};" for name, value in _FIELDS.items()),
    ]
    if with_scan:
        lines.append(f"{_MODULE}.data = {{'{INSIDE}/{SCAN_FOLDER}/{STEM}.nii'}};")
    return "\n".join(lines) + "\n"


def unknown_fields(output: str) -> list[str]:
    """The fields that SPM did not know. It only mentions them, and goes on with the defaults."""
    lists = re.findall(r"No field\(s\) named((?:\n\w+$)+)", output, re.MULTILINE)
    return [name for names in lists for name in names.split()]
