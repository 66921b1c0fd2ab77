"""The settings that say how the input is read, for `run`, `check` and `import` alike."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class InputOptions:
    layout: str | None = None  # such as "{site}/{participant}/{session}/*"
    keep_columns: Sequence[str] = ()  # of tables, which stay although they can identify a person
    pseudonyms: bool = True  # in place of DICOM patient ids and scan dates
    change_ids: bool = False  # confirms that the ids which OUTPUT holds may change


DEFAULTS = InputOptions()
