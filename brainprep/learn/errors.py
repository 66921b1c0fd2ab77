"""The two refusals that are particular to learning."""

from featurestore.errors import UsageError


class NotEnoughDataError(UsageError):
    """The store cannot support the experiment. The workflow records the reason and goes on."""


class LeakageError(UsageError):
    """Something of the test scans would have reached the fit."""
