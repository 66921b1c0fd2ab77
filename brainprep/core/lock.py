"""One run at a time in an OUTPUT. The lock ends with its process, so nothing ever needs unlocking."""

from filelock import BaseFileLock, FileLock, Timeout

from brainprep.core.layout import Layout
from featurestore.errors import UsageError


def lock_output(layout: Layout) -> BaseFileLock:
    """Take the lock, which is held until it is released or no longer referred to."""
    lock = FileLock(layout.private / "lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"Another run is using {layout.root}.", "Wait for it, or stop it.") from None
    return lock
