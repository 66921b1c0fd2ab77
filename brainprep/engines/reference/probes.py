"""What pre-flight asks of each image, so that nothing fails hours into a job."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from brainprep.containers import Bind, Image
from brainprep.engines.reference import batch
from brainprep.engines.reference.freesurfer import LICENCE, SYMMETRIC, licence_binds
from brainprep.engines.reference.recipes import FSL_TEMPLATE
from brainprep.engines.reference.results import cat12, freesurfer
from brainprep.engines.reference.workbench import INSIDE
from featurestore.errors import UsageError
from featurestore.grids import QUASIRAW_GRID

_FSL_PROGRAMS = ("fslreorient2std", "robustfov", "bet", "flirt")
_FREESURFER_PROGRAMS = ("recon-all", "surfreg", "xhemireg", "mris_apply_reg", "mri_convert", "bc")
_SYMMETRIC_FILES = ("lh.reg.template.tif", "surf/lh.sphere.reg", "surf/lh.inflated", "label/lh.aparc.annot")
OLDEST_CAT12 = (12, 8)  # older ones have other batch fields, another template and another atlas
OLDEST_FREESURFER = (6, 0)  # the first whose mris_apply_reg carries labels


def fsl_version(image: Image) -> str:
    """The file holds "6.0.7.18", or in older releases "6.0.5.1:57b01774"."""
    return _version(image, "FSL", _shell('cat "$FSLDIR/etc/fslversion"'), r"^(\d+(?:\.\d+)+)")


def ants_version(image: Image) -> str:
    return _version(image, "ANTs", ["N4BiasFieldCorrection", "--version"], r"Version: v?(\d+\.\d+\.\d+)")


def freesurfer_version(image: Image) -> str:
    stamp = _ask(image, _shell('cat "$FREESURFER_HOME/build-stamp.txt"'), "does not hold FreeSurfer")
    if not (version := freesurfer.version_of(stamp)):
        raise _refusal(image, "names no version of FreeSurfer", stamp)
    _require_recent(image, "FreeSurfer", version, OLDEST_FREESURFER)
    return version


@cache
def cat12_version(image: Image) -> str:
    """Start CAT12 on the batch without its scan. That fails, once it has printed all that we ask."""
    with tempfile.TemporaryDirectory(prefix="brainprep-") as folder:
        (Path(folder) / "batch.m").write_text(batch.batch_text(with_scan=False))
        done = image.run([*batch.LAUNCHER, "batch", f"{INSIDE}/batch.m"], binds=[Bind(Path(folder), INSIDE)])
    output = f"{done.stdout}\n{done.stderr}"
    if not (version := cat12.version_of(output)):
        raise _refusal(
            image, "does not start a standalone CAT12", output, "It must export SPMROOT and MCRROOT."
        )
    _require_recent(image, "CAT12", version, OLDEST_CAT12)
    if unknown := batch.unknown_fields(output):
        raise UsageError(
            f"CAT12 {version} in {image.path} would ignore the batch's fields {', '.join(unknown)}.",
            "Build the pinned version with `brainprep containers build cat12`.",
        )
    return version


def is_at_least(version: str, oldest: tuple[int, int]) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= oldest


def prepare_fsl(image: Image, shared: Path) -> None:
    """Check the programs, and copy out the template, which is FSL's to distribute and not ours."""
    import nibabel as nib

    _require_programs(image, _FSL_PROGRAMS)
    copy = _shell(f'cp "$FSLDIR/data/standard/{FSL_TEMPLATE}" "$1"', INSIDE)
    _ask(image, copy, "lacks FSL's MNI152 template", [Bind(shared, INSIDE, writable=True)])
    template = nib.Nifti1Image.from_filename(shared / FSL_TEMPLATE)
    if template.shape != QUASIRAW_GRID.shape or not np.allclose(template.affine, QUASIRAW_GRID.affine):
        raise UsageError(f"{FSL_TEMPLATE} in {image.path} is not on FSL's usual 182x218x182 LAS grid.")


def prepare_freesurfer(image: Image, licence: Path, shared: Path) -> None:
    """Check the programs and the licence, and copy out the files of fsaverage_sym."""
    import nibabel as nib

    _require_programs(image, _FREESURFER_PROGRAMS)
    with tempfile.TemporaryDirectory(prefix="brainprep-") as folder:  # reading any image checks the licence
        nib.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4)).to_filename(Path(folder) / "in.nii")
        _ask(
            image,
            ["mri_convert", f"{INSIDE}/in.nii", f"{INSIDE}/out.mgz"],
            f"does not work with the licence {licence}",
            [Bind(Path(folder), INSIDE, writable=True), *licence_binds(image, licence)],
            {"FS_LICENSE": LICENCE},
        )
    copy = f'cd "$FREESURFER_HOME/subjects/{SYMMETRIC}" && cp {" ".join(_SYMMETRIC_FILES)} "$1"'
    problem = f"lacks {SYMMETRIC}, which xhemi needs and which trimmed images leave out"
    _ask(image, _shell(copy, INSIDE), problem, [Bind(shared, INSIDE, writable=True)])


def _shell(script: str, *arguments: str) -> list[str]:
    return ["sh", "-c", script, "sh", *arguments]


def _ask(
    image: Image,
    command: Sequence[str],
    problem: str,
    binds: Sequence[Bind] = (),
    env: Mapping[str, str] | None = None,
) -> str:
    done = image.run(command, binds=binds, env=env)
    if done.returncode:
        raise _refusal(image, problem, f"{done.stdout}\n{done.stderr}")
    return done.stdout


def _refusal(image: Image, problem: str, output: str, hint: str = "") -> UsageError:
    lines = [line.strip() for line in output.splitlines() if line.strip(" -")]
    said = next((line for line in lines if line.startswith("ERROR")), lines[-1] if lines else "nothing")
    return UsageError(f"The {image.name} image {image.path} {problem}. It said: {said.rstrip('.')}.", hint)


def _version(image: Image, tool: str, command: Sequence[str], pattern: str) -> str:
    output = _ask(image, command, f"does not hold {tool}")
    if not (found := re.search(pattern, output)):
        raise _refusal(image, f"names no version of {tool}", output)
    return found[1]


def _require_programs(image: Image, programs: Sequence[str]) -> None:
    absent = _shell('for name; do command -v "$name" >/dev/null || echo "$name"; done', *programs)
    if names := _ask(image, absent, "has no shell").split():
        raise UsageError(f"The {image.name} image {image.path} has no {' or '.join(names)} on its PATH.")


def _require_recent(image: Image, tool: str, version: str, oldest: tuple[int, int]) -> None:
    if not is_at_least(version, oldest):
        raise UsageError(
            f"{image.path} holds {tool} {version}, and brainprep runs {oldest[0]}.{oldest[1]} and later.",
            "`brainprep import` reads the results of older versions.",
        )
