import json
import tarfile
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid


@pytest.fixture(scope="session")
def head():
    """A head of 4 mm voxels in noisy air, with a bright spot on its left, at x = -32 mm."""
    affine = np.diag([4.0, 4.0, 4.0, 1.0])
    affine[:3, 3] = -96, -104, -88
    x, y, z = np.moveaxis(
        nib.affines.apply_affine(affine, np.moveaxis(np.indices((48, 52, 44)), 0, -1)), -1, 0
    )
    radius = np.sqrt((x / 70) ** 2 + (y / 85) ** 2 + (z / 65) ** 2)
    data = np.select([radius < 0.6, radius < 0.9, radius < 1], [800, 500, 200], 0)
    data = data + np.random.default_rng(0).integers(1, 20, data.shape)
    data[(x == -32) & (y == 16) & (z == 8)] = 1200
    data = data.astype(np.float32)
    data.flags.writeable = affine.flags.writeable = False
    return SimpleNamespace(data=data, affine=affine, inside=radius < 1, spot=(-32, 16, 8))


@pytest.fixture
def save(head, tmp_path):
    """Write the head, or other voxels, then overwrite header fields as a faulty converter would."""

    def write(name="scan.nii", data=None, affine=None, qform=None, **fields):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image = nib.Nifti1Image(
            head.data if data is None else data, head.affine if affine is None else affine
        )
        image.set_qform(image.affine if qform is None else qform, code=1, update_affine=False)
        image.to_filename(path)
        if fields:
            raw = path.read_bytes()
            header = nib.Nifti1Header(raw[:348], check=False)
            for field, value in fields.items():
                header[field] = value
            path.write_bytes(header.binaryblock + raw[348:])
        return path

    return write


@pytest.fixture
def tree(tmp_path):
    """Make empty files from names, and text or JSON files from a mapping. Returns their folder."""

    def make(*names, content=None):
        for name, text in (dict.fromkeys(names, "") | (content or {})).items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
        return tmp_path

    return make


@pytest.fixture
def series(head, tmp_path):
    """Write the head as axial DICOM slices, whose coordinates are LPS, into files with no extension."""

    def write(folder, number=3, syntax=ExplicitVRLittleEndian, gain=1, start=0, **attributes):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        uid = generate_uid(entropy_srcs=[str(tmp_path / folder), str(number)])
        paths = [tmp_path / folder / f"IM{start + k:03}{number}" for k in range(head.data.shape[2])]
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.set_pixel_data(np.zeros(head.data.shape[1::-1], "u2"), "MONOCHROME2", 16)
        dataset.update(
            {
                "SOPClassUID": MRImageStorage,
                "Modality": "MR",
                "Manufacturer": "Acme",
                "PatientID": "P 07",
                "StudyDate": "20240131",
                "StudyInstanceUID": generate_uid(entropy_srcs=[str(tmp_path / folder.partition("/")[0])]),
                "SeriesDescription": "T1 MPRAGE",
                "SeriesInstanceUID": uid,
                "SeriesNumber": number,
                "ImageOrientationPatient": [-1, 0, 0, 0, -1, 0],
                "PixelSpacing": [4, 4],
                "SliceThickness": 4,
                "MagneticFieldStrength": 3,
                "RepetitionTime": 2300,
                **attributes,
            }
        )
        for k, path in enumerate(paths):
            of_slice = {
                "SOPInstanceUID": generate_uid(),
                "InstanceNumber": start + k + 1,
                "ImagePositionPatient": [96, 104, 4 * k - 88],
                "PixelData": (gain * head.data[:, :, k].T).astype("<u2").tobytes(),
            }
            dataset.update({name: value for name, value in of_slice.items() if name not in attributes})
            dataset.save_as(path, enforce_file_format=True)
        return paths

    return write


@pytest.fixture
def real_series(real_data, tmp_path):
    with tarfile.open(real_data / "hard/thick-slices-supine_dicom.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "decHFS"
