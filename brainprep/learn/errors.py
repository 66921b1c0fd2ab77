"""The errors that are particular to learning."""

from featurestore.errors import UsageError


class NotEnoughDataError(UsageError):
    """The store cannot support the experiment. The workflow records the reason and goes on."""


class ModelExistsError(UsageError):
    """Training would take the place of earlier work, and was not asked to."""


class LeakageError(UsageError):
    """Something of the test scans would have reached the fit."""
