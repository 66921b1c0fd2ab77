"""PAR/REC, MINC, two-file NIfTI and Analyze. The PAR/REC files are the phantom that nibabel ships."""

import re
import subprocess
from pathlib import Path

import dcm2niix
import h5py
import nibabel as nib
import numpy as np
import pytest
from scipy.io import netcdf_file

from brainprep.cohort.find import find_scans, scan_files
from brainprep.cohort.images import read_header, read_scan
from featurestore.errors import ScanError

PHANTOM = Path(nib.__file__).parent / "tests/data/phantom_EPI_asc_CLEAR_2_1"


def brightest_point(image):
    return tuple(
        nib.affines.apply_affine(image.affine, np.unravel_index(image.data.argmax(), image.data.shape))
    )


def write_minc(path, head, version):
    """Stored as z, y, x with x running from right to left, so that a wrong axis or sign shows."""
    voxels = head.data[::-1].T.astype("i2")
    axes = {"zspace": (-88.0, 4.0), "yspace": (-104.0, 4.0), "xspace": (92.0, -4.0)}
    if version == 1:
        with netcdf_file(path, "w") as file:
            for (name, (start, step)), length in zip(axes.items(), voxels.shape, strict=True):
                file.createDimension(name, length)
                axis = file.createVariable(name, "i", ())
                axis.start, axis.step, axis.spacing = start, step, "regular__"
            image = file.createVariable("image", "h", tuple(axes))
            image[:], image.signtype, image.valid_range = voxels, "signed__", np.array([0.0, 2000.0])
            for name, value in (("image-min", 0), ("image-max", 2000)):
                file.createVariable(name, "d", ("zspace",))[:] = value
        return
    with h5py.File(path, "w") as file:
        for (name, (start, step)), length in zip(axes.items(), voxels.shape, strict=True):
            axis = file.create_dataset(f"minc-2.0/dimensions/{name}", data=0)
            axis.attrs.update(start=start, step=step, length=length, spacing=np.bytes_("regular__"))
        image = file.create_dataset("minc-2.0/image/0/image", data=voxels)
        image.attrs.update(dimorder=np.bytes_(",".join(axes)), valid_range=[0.0, 2000.0])
        file["minc-2.0/image/0/image-min"], file["minc-2.0/image/0/image-max"] = 0.0, 2000.0


@pytest.mark.parametrize("version", [1, 2])
def test_minc_keeps_left_and_right(head, tmp_path, version):
    write_minc(tmp_path / "ann_t1.mnc", head, version)
    (scan,) = find_scans(tmp_path)
    image = read_scan(scan.path)
    assert (scan.scan_id, brightest_point(image), image.data.max()) == ("sub-ann", head.spot, 1200)
    assert read_header(scan.path).voxel_size == (4, 4, 4)


def test_two_file_nifti_is_read_and_analyze_is_refused(head, tmp_path):
    nib.Nifti1Pair(head.data, head.affine).to_filename(tmp_path / "ann.hdr")
    nib.Spm2AnalyzeImage(head.data, head.affine).to_filename(tmp_path / "bo.hdr")
    pair, analyze = find_scans(tmp_path)
    assert brightest_point(read_scan(pair.path)) == head.spot
    assert [path.name for path in scan_files(pair.path)] == ["ann.hdr", "ann.img"]
    for read in (read_header, read_scan):
        with pytest.raises(ScanError, match=r"Analyze.*cannot say which side is left"):
            read(analyze.path)


def test_two_file_nifti_with_no_orientation_is_refused(head, tmp_path):
    nib.Nifti1Pair(head.data, None).to_filename(tmp_path / "ann.hdr")
    for read in (read_header, read_scan):
        with pytest.raises(ScanError, match="no orientation"):
            read(tmp_path / "ann.hdr")


def test_a_scan_that_is_there_as_nifti_too_counts_once(head, save, tmp_path):
    nib.AnalyzeImage(head.data, head.affine).to_filename(tmp_path / "ann.hdr")
    save("ann.nii")
    assert [scan.path.name for scan in find_scans(tmp_path)] == ["ann.nii"]


def write_par(folder, volumes, protocol="sT1W_3D_TFE", as_echoes=True):
    """The phantom's first dynamics, as they are or as echoes. Returns their voxels."""
    lines = []
    for line in PHANTOM.with_suffix(".PAR").read_text().splitlines():
        if re.match(r" *\d", line):
            cells = line.split()
            if int(cells[2]) > volumes:
                continue
            line = " ".join([cells[0], cells[2], "1", *cells[3:]] if as_echoes else cells)
        counted = "echoes" if as_echoes else "dynamics"
        line = re.sub(r"(number of dynamics +:).*", r"\1 1", line)
        line = re.sub(rf"(number of {counted} +:).*", rf"\1 {volumes}", line)
        lines.append(re.sub(r"(Protocol name +:).*", rf"\1   {protocol}", line))
    (folder / "ann.PAR").write_text("\n".join(lines))
    (folder / "ann.REC").write_bytes(PHANTOM.with_suffix(".REC").read_bytes()[: volumes * 64 * 64 * 9 * 2])
    return nib.load(PHANTOM.with_suffix(".PAR")).get_fdata()[..., :volumes]


def test_par_rec_lies_as_dcm2niix_reads_it(tmp_path):
    write_par(tmp_path, 1)
    (scan,) = find_scans(tmp_path)
    image = read_scan(scan.path)
    subprocess.run(
        [dcm2niix.bin, "-g", "i", "-p", "n", "-f", "theirs", scan.path], check=True, capture_output=True
    )
    theirs = nib.as_closest_canonical(nib.load(tmp_path / "theirs.nii"))
    ours = nib.as_closest_canonical(nib.Nifti1Image(image.data, image.affine))
    np.testing.assert_allclose(ours.get_fdata(), theirs.get_fdata(), rtol=1e-5)
    np.testing.assert_allclose(ours.affine[:3, :3], theirs.affine[:3, :3], atol=0.01)


def test_par_rec_echoes_are_combined_and_dynamics_refused(tmp_path):
    echoes = write_par(tmp_path, 3)
    np.testing.assert_allclose(read_scan(tmp_path / "ann.PAR").data, np.sqrt((echoes**2).mean(-1)), rtol=1e-5)
    write_par(tmp_path, 3, as_echoes=False)
    with pytest.raises(ScanError, match="3 volumes that are not echoes"):
        read_header(tmp_path / "ann.PAR")


def test_par_rec_of_another_contrast_is_left_out(save, tmp_path):
    write_par(tmp_path, 1, protocol="B-TFE")
    save("bo.nii")
    assert [scan.scan_id for scan in find_scans(tmp_path)] == ["sub-bo"]


def test_damage_is_named_without_the_path(tree, tmp_path):
    write_par(tmp_path, 1)
    (tmp_path / "ann.REC").write_bytes(b"short")
    tree(content={"bo.mnc": "not MINC", "cy.PAR": ""})
    for name, cause in {
        "ann.PAR": "damaged",
        "bo.mnc": "damaged",
        "cy.PAR": ".REC file .* is missing",
    }.items():
        with pytest.raises(ScanError, match=cause) as error:
            read_scan(tmp_path / name)
        assert "/" not in str(error.value)
