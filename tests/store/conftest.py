import sys

import pytest

from brainprep.cli.main import main
from tests.store.cohorts import write


@pytest.fixture
def path(tmp_path):
    """A store of six simulated scans, with a small volume and a table of two columns."""
    return write(tmp_path / "out" / "store", range(1, 7))


@pytest.fixture
def brainprep(monkeypatch, capfd):
    """Runs the command line, and returns its exit status and all that it printed."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["brainprep", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capfd.readouterr())

    return run
