import shutil

import pytest

from tests.exchange.phantom import Phantoms
from tests.workflow.study import Study


@pytest.fixture
def phantoms(study):
    """Two scans that have not been run."""
    with Phantoms(study).installed() as bench:
        yield bench


@pytest.fixture(scope="session")
def finished(tmp_path_factory, templates):
    """An OUTPUT of two phantoms. Only read it."""
    folder = tmp_path_factory.mktemp("phantoms")
    people = folder / "people.csv"
    people.write_text("participant_id,age,note,Surname\na,30,=1+1,Curie\nb,40,fine,Meitner\n")
    with Phantoms(Study.of_two(folder)).installed() as bench:
        bench.finish(participants=people, keep_columns=["Surname"])
    return bench.study.output


@pytest.fixture
def output(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")
