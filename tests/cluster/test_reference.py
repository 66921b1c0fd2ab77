"""`snakemake --use-singularity` as it comes: the reference engine, on real Slurm and in real images.

The images are built from the project's definitions. ANTs is real; the other tools are the stand-ins.
"""

import json
import re
import shutil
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
PREFLIGHT = """
import sys, tempfile
from pathlib import Path
from brainprep.containers import Tools
from brainprep.engines.reference.probes import prepare_freesurfer
image = Tools(folder=Path("images").absolute(), arguments=("--bind", sys.argv[2])).image("freesurfer")
with tempfile.TemporaryDirectory() as shared:
    prepare_freesurfer(image, Path(sys.argv[1]), Path(shared))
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


@pytest.fixture(scope="module")
def licence(cluster, templates):
    """The stand-ins' licence, once their images are built and settings.json names them."""
    licence = images.install(stand_ins := cluster.folder / "stand-ins", templates, "/usr/bin/python3")[
        "FS_LICENSE"
    ]
    for name in ("fsl", "cat12", "freesurfer"):
        build_stand_in(cluster, name, stand_ins / name)
    settings = {
        "image_folder": "images",
        "images": {name: str(cluster.images / name) for name in ("brainprep", "ants")},
        "fs_license": licence,
        "container_args": f"--bind {cluster.top}/libraries",
        "experiments": [],
    }
    (cluster.work / "settings.json").write_text(json.dumps(settings))
    return licence


def run_snakemake(cluster, *settings):
    command = ["snakemake", "--snakefile", cluster.workflow / "Snakefile", "--use-singularity"]
    command += ["--workflow-profile", cluster.workflow / "profiles/slurm", "--configfile", "settings.json"]
    return cluster.run(*command, "--slurm-init-seconds-before-status-checks", "1", "--config", *settings)


def test_the_default_under_containers_is_the_reference_engine(cluster, licence, real_data):
    (scans := cluster.folder / "finer").mkdir()
    head = nib.Nifti1Image.from_image(nib.load(real_data / "freesurfer/aomic-0001/mri/orig.mgz"))
    resample_to_output(head, 1.4, 1).to_filename(scans / "sub-a.nii")
    assert "Engine: reference" in run_snakemake(cluster, f"input={scans}", "output=out")
    store = Store(cluster.work / "out", include="all")
    assert store.scans["status"].tolist() == ["ok"], store.scans["reason"].iloc[0]
    assert len(store.features) == 7 and "2.6.5" in json.dumps(store.recipe("quasiraw"))
    assert (cluster.work / "out/reports/scans/sub-a.webp").exists()


def test_one_scan_goes_through_a_tool_before_the_others_are_submitted(cluster, licence, real_data):
    (scans := cluster.folder / "four").mkdir()
    for number, path in enumerate(sorted(real_data.glob("ixi-2mm/sub-*/anat/*T1w.nii.gz"))[:4]):
        shutil.copyfile(path, scans / f"sub-{number}.nii.gz")
    said = run_snakemake(cluster, f"input={scans}", "output=four", "streams=vbm")
    events = re.findall(r"(submitted) with .*/rule_vbm/|(Finished) jobid: \d+ \(Rule: vbm\)", said)
    order = [submitted or finished for submitted, finished in events]
    assert order[:5] == ["submitted", "Finished", "submitted", "submitted", "submitted"]
    assert Store(cluster.work / "four", include="all").scans["status"].tolist() == ["ok"] * 4


def test_freesurfer_6_0_0_is_given_the_licence_in_its_own_folder(cluster, licence):
    stamp = cluster.work / "images/freesurfer/opt/freesurfer/build-stamp.txt"
    stamp.write_text("freesurfer-Linux-centos6_x86_64-stable-pub-v6.0.0-2beb96c\n")
    try:
        cluster.run("python", "-c", PREFLIGHT, licence, f"{cluster.top}/libraries")
    finally:
        stamp.write_text(images.STAMP)
