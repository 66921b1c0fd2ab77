"""The manual's commands and examples, on phantoms."""

import shlex
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import yaml

from brainprep.config import parse_config
from tests.exchange import phantom
from tests.exchange.atlas_files import BOX, saved
from tests.manual.test_pages import blocks


@pytest.mark.full
@pytest.mark.parametrize("page", ["export.md", "atlases.md"])
def test_the_pages_run(phantoms, brainprep, tmp_path, monkeypatch, page):
    phantoms.study.scan("a").rename(phantoms.study.scan("01"))
    phantoms.study.scan("b").unlink()
    phantoms.finish()
    monkeypatch.chdir(tmp_path)
    shutil.copytree(phantoms.study.output, "OUTPUT")
    for name in ("networks.nii.gz", "atlas.nii.gz"):
        saved(name, np.ones(BOX.shape))
    Path("names.csv").write_text("index,name\n1,box\n")
    nib.Nifti1Image(np.ones(phantom.GRID.shape, np.uint8), phantom.GRID.affine).to_filename("lesion.nii.gz")
    for line in "".join(blocks(page, "sh")).splitlines():
        status, printed = brainprep(*shlex.split(line)[1:])
        assert status == 0, printed
    for example in blocks(page, "python"):
        exec(example, {})


def test_the_config_of_the_manual_names_three_atlases():
    settings = yaml.safe_load(*blocks("atlases.md", "yaml")) | {"input": "in", "output": "out"}
    atlases = parse_config(settings).atlases
    assert [atlas.feature for atlas in atlases] == ["schaefer100_roi", "networks_roi", "yeo_roi"]
    assert atlases[1].labels.is_absolute()
