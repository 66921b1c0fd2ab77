import shutil

import nibabel as nib
import numpy as np
import pytest

from tests.exchange import phantom
from tests.exchange.atlas_files import BOX, saved
from tests.workflow.study import Study


@pytest.fixture(scope="session")
def phantom_study(tmp_path_factory, templates):
    """A folder with the finished OUTPUT of one phantom, sub-01, and the images that the examples name."""
    folder = tmp_path_factory.mktemp("phantom-study")
    with phantom.Phantoms(Study.of_two(tmp_path_factory.mktemp("run"))).installed() as bench:
        bench.study.scan("a").rename(bench.study.scan("01"))
        bench.study.scan("b").unlink()
        bench.finish()
    shutil.copytree(bench.study.output, folder / "OUTPUT")
    saved(folder / "atlas.nii.gz", np.ones(BOX.shape))
    lesion = nib.Nifti1Image(np.ones(phantom.GRID.shape, np.uint8), phantom.GRID.affine)
    lesion.to_filename(folder / "lesion.nii.gz")
    return folder
