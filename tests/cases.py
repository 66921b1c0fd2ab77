"""Which of a test's cases the default suite runs."""

import pytest


def mostly_full(cases, quick):
    """Each case is a sequence of arguments. Those not in `quick` are left to `make test-full`."""
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.full) for case in cases]
