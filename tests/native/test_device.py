"""The streams on another device: a real GPU where there is one, and everywhere a stand-in for its rules."""

from contextlib import contextmanager
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from benchmarks.overlap import median_difference
from brainprep.core.layout import DERIVATIVES
from brainprep.engines.native import filters, jobs
from brainprep.engines.native.device import computing_on
from brainprep.engines.native.surface import stream
from brainprep.engines.native.template import forget_templates
from brainprep.simulate.head import Person, Scanner, simulate_head
from featurestore.errors import UsageError

pytestmark = pytest.mark.usefixtures("templates")

_MAY_MIX = {"to", "__getitem__", "__setitem__"}  # CUDA takes indices from the CPU


class Remote(torch.Tensor):
    """Computes on the CPU, but like a CUDA tensor it mixes with neither CPU tensors nor NumPy."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the device was read as an array")
        given = (*args, *(kwargs or {}).values())
        leaves = (leaf for one in given for leaf in (one if isinstance(one, list | tuple) else [one]))
        if name not in _MAY_MIX and any(type(x) is torch.Tensor and x.ndim for x in leaves):
            raise TypeError(f"{name} mixes devices")
        result = super().__torch_function__(function, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if name == "cpu" else result


class RemoteByDefault(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result.as_subclass(Remote) if function in _device_constructors() else result


@contextmanager
def stand_in(monkeypatch):
    load = torch.jit.load

    def load_remote(path, map_location):
        state = {name: value.as_subclass(Remote) for name, value in load(path).state_dict().items()}
        return SimpleNamespace(state_dict=lambda: state)

    monkeypatch.setattr(torch.jit, "load", load_remote)
    monkeypatch.setattr(stream, "same_device", lambda _tensor: RemoteByDefault())
    forget_templates()
    try:
        with RemoteByDefault():
            yield
    finally:
        forget_templates()
        filters._gaussian_matrix.cache_clear()


def run(folder, streams, voxel_mm, device):
    folder.mkdir()
    image = simulate_head(Person(), Scanner(voxel_mm=voxel_mm)).image
    image.to_filename(folder / "scan.nii")
    nib.Nifti1Image(np.ones((8, 8, 8), np.uint8), from_matvec(np.eye(3), [-40, 0, 20])).to_filename(
        folder / "edit.nii"
    )
    edits = dict.fromkeys(("lesion", "white_matter"), folder / "edit.nii")
    results = {}
    with device:
        for name in streams:
            results[name] = jobs.JOBS[name](
                folder / "scan.nii", lambda r: folder / DERIVATIVES[r], results, edits
            )
    return results


def test_the_stand_in_refuses_what_cuda_would(monkeypatch):
    outside = torch.ones(3)
    with stand_in(monkeypatch):
        inside = torch.ones(3)
        with pytest.raises(TypeError, match="mixes devices"):
            inside.add(outside)
        with pytest.raises(TypeError, match="as an array"):
            np.asarray(inside)
        assert inside.cpu().numpy().sum() == 3


@pytest.mark.parametrize(
    ("streams", "voxel_mm", "feature"),
    [
        (("quasiraw", "vbm"), 2.0, "vbm_roi"),
        pytest.param(("quasiraw", "vbm", "surface"), 1.0, "desikan_roi", marks=pytest.mark.full),
    ],
)
def test_no_step_leaves_the_device(tmp_path, monkeypatch, streams, voxel_mm, feature):
    results = run(tmp_path / "remote", streams, voxel_mm, stand_in(monkeypatch))
    assert np.nanmedian(results[streams[-1]].tables[feature]) > 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_refused_where_there_is_none():
    with pytest.raises(UsageError, match="no CUDA device"), computing_on("cuda"):
        pass


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_the_cpu(tmp_path):
    cpu, cuda = (run(tmp_path / name, jobs.JOBS, 1.0, computing_on(name)) for name in ("cpu", "cuda"))
    assert cuda["vbm"].columns["tiv"] == pytest.approx(cpu["vbm"].columns["tiv"], rel=0.002)
    assert median_difference(*(np.array(one["vbm"].tables["vbm_roi"]) for one in (cpu, cuda))) < 0.5
    ours, theirs = (np.reshape(one["surface"].tables["desikan_roi"], (7, -1))[2] for one in (cpu, cuda))
    assert np.nanmean(np.abs(ours - theirs)) < 0.03
