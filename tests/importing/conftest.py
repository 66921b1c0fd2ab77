import os
from unittest import mock

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def no_templates(request, tmp_path, monkeypatch):
    """An import must work where nothing has been downloaded."""
    if "templates" not in request.fixturenames:
        monkeypatch.setenv("BRAINPREP_CACHE", str(tmp_path / "empty-cache"))
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def source(tmp_path):
    return tmp_path / "their results"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def grey():
    from brainprep.engines.imported.images import grey_matter_template

    return np.asarray(grey_matter_template().dataobj)
