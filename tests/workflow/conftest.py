import pytest

from tests.workflow.bench import Bench, Cohort


@pytest.fixture
def bench(study):
    with Bench(study).installed() as bench:
        yield bench


@pytest.fixture
def cohort(study):
    with Cohort(study).installed() as cohort:
        yield cohort
