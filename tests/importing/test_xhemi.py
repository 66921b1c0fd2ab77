"""xhemi on imported subjects, against the stand-in for FreeSurfer's image."""

import nibabel as nib
import numpy as np
import pytest

from featurestore import Store
from tests import commands
from tests.folders import snapshot
from tests.importing.simulated import fast_subject, subject, write
from tests.reference.stand_ins import cortex
from tests.reference.stand_ins.images import install


@pytest.fixture
def config(tmp_path, templates, monkeypatch):
    (images := tmp_path / "images").mkdir()
    for name, value in (
        install(images, templates, commands.python()) | {"STAND_IN_CALLS": str(tmp_path / "calls")}
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(cortex, "template", lambda name: np.load(templates / f"{name}.npy"))
    write(tmp_path / "config.yaml", f"image_folder: {images}\n")
    return tmp_path / "config.yaml"


def with_surfaces(folder):
    for name in ("mri", "surf", "label"):
        (folder / name).mkdir()
    nib.MGHImage(np.ones((8, 8, 8), np.uint8), np.eye(4)).to_filename(folder / "mri/orig.mgz")
    for side in ("lh", "rh"):
        cortex.write_surfaces(folder, side, np.eye(4))
        cortex.write_regions(folder, side, "6.0.0")


def test_without_the_image_nothing_is_imported(brainprep, source, out):
    subject(source / "a")
    status, printed = brainprep("import", source, out, "--xhemi")
    assert status == 2 and "brainprep containers build freesurfer" in printed
    assert not (out / "store/manifest.json").exists()


def test_fastsurfer_needs_its_desikan_atlas(brainprep, source, out, config):
    fast_subject(source / "s1")
    status, printed = brainprep("import", source, out, "--xhemi", "--config", config)
    assert status == 2 and "--fsaparc" in printed


@pytest.mark.full
def test_xhemi_is_computed_once_and_the_subjects_stay_unchanged(brainprep, source, out, config):
    with_surfaces(subject(source / "whole", version="6.0.0"))
    subject(source / "stats only", version="6.0.0")
    (source / "stats only/stats/aseg.stats").write_text((source / "whole/stats/aseg.stats").read_text())
    before, calls = snapshot(source), config.with_name("calls")
    command = ("import", source, out, "--xhemi", "--config", config, "--cores", 1)

    assert brainprep(*command, "--", "--until", "all_scans")[0] == 0  # stopped after the hours of work
    assert not (out / "store/manifest.json").exists()
    assert calls.read_text().count("surfreg") == 2
    status, printed = brainprep(*command)
    assert status == 3 and "The subject lacks mri/orig.mgz" in printed
    assert calls.read_text().count("surfreg") == 2 and snapshot(source) == before

    store = Store(out, features="xhemi")
    assert store.scans.index.tolist() == ["sub-whole"] and len(Store(out)) == 2
    assert (store.recipe("xhemi")["version"], store.recipe("xhemi")["xhemi_version"]) == ("6.0.0", "7.4.1")
    thickness = store.surface("xhemi", "sub-whole").data.parts
    for side, name in (("left", "lh"), ("right", "rh")):
        theirs = nib.freesurfer.read_morph_data(source / f"whole/surf/{name}.thickness")
        assert set(thickness[side].tolist()) == set(theirs.tolist())
    assert store.to_surface("desikan_roi", {"lh-cuneus": 1.0}).shape == (2 * 163_842,)

    (source / "whole/scripts/recon-all.log").touch()
    assert brainprep("import", source, out)[0] == 0 and Store(out).has("xhemi").any()
    subject(source / "whole", 2, version="6.0.0")
    assert brainprep("import", source, out)[0] == 0 and "xhemi" not in Store(out).features
