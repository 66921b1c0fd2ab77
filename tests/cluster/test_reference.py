"""`snakemake --use-singularity` as it comes: the reference engine, on real Slurm and in real images.

The images are built from the project's definitions. ANTs is real; the other tools are the stand-ins.
"""

import json
import shutil
import sys
from pathlib import Path

import nibabel as nib
import pytest
from nibabel.processing import resample_to_output

from featurestore import Store
from tests.reference.stand_ins import images

pytestmark = [pytest.mark.cluster, pytest.mark.full]

CLONE = Path(__file__).parents[2]
BASE = """Bootstrap: localimage
From: {top}/home/debian.sif
%files
    {files}/opt/* /opt/
    {files}/10-base.sh /.singularity.d/env/
"""


def build_stand_in(cluster, name, files):
    """Make a stand-in's folder a base image, and build the definition on it."""
    env = json.loads((files / "environment.json").read_text().replace("{root}", ""))
    env |= {
        "PYTHONPATH": f"/opt/code:{cluster.top}/libraries",
        "STAND_IN_ROOT": "",
        "STAND_IN_NETWORK": "none",
    }
    if name == "cat12":  # as in the bases that export neither, and keep SPM in /opt/spm
        del env["SPMROOT"], env["MCRROOT"]
    (files / "10-base.sh").write_text("".join(f"export {key}='{value}'\n" for key, value in env.items()))
    for script in files.glob(f"opt/{name}/bin/*"):
        script.write_text(script.read_text().replace(sys.executable, "/usr/bin/python3"))
    if name == "cat12":
        for link, target in (("spm", "cat12/bin"), ("mcr", "cat12")):
            (files / "opt" / link).symlink_to(target)
    for folder in ("tests/reference/stand_ins", "featurestore"):
        shutil.copytree(CLONE / folder, files / "opt/code" / folder)
    templates = (files / "opt/templates").readlink()
    (files / "opt/templates").unlink()
    shutil.copytree(templates, files / "opt/templates")
    (cluster.work / "base.def").write_text(BASE.format(top=cluster.top, files=files))
    cluster.hand_over()
    cluster.run("apptainer", "build", "--force", "--sandbox", "base", "base.def")
    base = ["--build-arg", "bootstrap=localimage", "--build-arg", f"base={cluster.work / 'base'}"]
    cluster.run("brainprep", "containers", "build", name, "--sandbox", "--folder", "images", "--", *base)


def test_the_default_under_containers_is_the_reference_engine(cluster, templates):
    licence = images.install(stand_ins := cluster.folder / "stand-ins", templates)["FS_LICENSE"]
    for name in ("fsl", "cat12", "freesurfer"):
        build_stand_in(cluster, name, stand_ins / name)
    (scans := cluster.folder / "finer").mkdir()
    resample_to_output(nib.load(cluster.input / "sub-a_T1w.nii.gz"), 1.5, 1).to_filename(scans / "sub-a.nii")
    settings = {
        "image_folder": "images",
        "images": {name: str(cluster.images / name) for name in ("brainprep", "ants")},
        "fs_license": licence,
        "container_args": f"--bind {cluster.top}/libraries",
        "experiments": [],
    }
    (cluster.work / "settings.json").write_text(json.dumps(settings))
    command = ["snakemake", "--snakefile", cluster.workflow / "Snakefile", "--use-singularity"]
    command += ["--workflow-profile", cluster.workflow / "profiles/slurm", "--configfile", "settings.json"]
    command += ["--slurm-init-seconds-before-status-checks", "2"]
    said = cluster.run(*command, "--config", f"input={scans}", "output=out")
    assert "Engine: reference" in said
    store = Store(cluster.work / "out", include="all")
    assert store.scans["status"].tolist() == ["ok"], store.scans["reason"].iloc[0]
    assert len(store.features) == 6 and "2.6.5" in json.dumps(store.recipe("quasiraw"))
    assert (cluster.work / "out/reports/scans/sub-a.webp").exists()
