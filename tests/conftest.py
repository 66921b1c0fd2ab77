import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans and tables. Without it a test is skipped, except in CI, where it fails."""
    folder = os.environ.get("BRAINPREP_TEST_DATA")
    if folder:
        return Path(folder).resolve()
    if os.environ.get("CI"):
        pytest.fail("CI needs BRAINPREP_TEST_DATA")
    pytest.skip("BRAINPREP_TEST_DATA is not set")


@pytest.fixture(scope="session")
def templates():
    """The template cache, which is filled from the package index on first use."""
    from brainprep.templates.prepare import prepare_templates

    return prepare_templates()
