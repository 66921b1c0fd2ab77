"""`--layout`: a pattern that says which part of a path is the site, the participant and the session."""

import re
from collections.abc import Sequence
from typing import Self

from brainprep.cohort.names import stem
from featurestore.errors import UsageError, suggest

_FIELDS = {
    **dict.fromkeys(("participant", "participant_id", "subject", "sub"), "sub"),
    **dict.fromkeys(("session", "visit", "ses"), "ses"),
    "site": "site",
    "run": "run",
    "acq": "acq",
}
_TOKEN = re.compile(r"\{[^{}]*\}|\*|[^{}*]+")
_EXAMPLE = 'Write it as in --layout "{site}/{participant}/{session}/*".'


class PathPattern:
    """Fields in braces, `*` for any text within one name, and `**` for any number of folders.

    It is matched from the top of INPUT, and covers all that lies below its last part.
    """

    def __init__(self, text: str) -> None:
        self.text, self._fields = text, list[str]()
        parts = [part for part in stem(text.strip()).replace("\\", "/").split("/") if part not in ("", ".")]
        while parts and parts[-1] in ("*", "**"):
            parts.pop()
        self._regex = re.compile("".join(map(self._translate, parts)), re.IGNORECASE)
        if "sub" not in self._fields:
            raise UsageError(f"The layout '{text}' has no {{participant}}.", _EXAMPLE)

    @classmethod
    def of(cls, text: str | None) -> Self | None:
        return cls(text) if text else None

    def _translate(self, part: str) -> str:
        """A field takes as little as it can before a `*`, and otherwise as much."""
        if part == "**":
            return "(?:[^/]+/)*?"
        tokens, regex = _TOKEN.findall(part), ""
        if "".join(tokens) != part:
            raise UsageError(f"The layout '{self.text}' has an unmatched brace.", _EXAMPLE)
        for position, token in enumerate(tokens):
            if token.startswith("{"):
                self._fields.append(self._field(token[1:-1]))
                regex += "([^/]+?)" if "*" in tokens[position:] and tokens[position + 1] != "*" else "([^/]+)"
            else:
                regex += "[^/]*" if token == "*" else re.escape(token)
        return f"{regex}/"

    def _field(self, name: str) -> str:
        if name.strip().lower() not in _FIELDS:
            choices = ("participant", "session", "site", "run", "acq")
            raise UsageError(f"The layout '{self.text}' has no field {{{name}}}.", suggest(name, choices))
        return _FIELDS[name.strip().lower()]

    def match(self, parts: Sequence[str]) -> dict[str, str] | None:
        """The text of each field. Where a field stands twice, its different texts are joined."""
        if not (found := self._regex.match("/".join(parts) + "/")):
            return None
        texts: dict[str, dict[str, None]] = {}
        for field, text in zip(self._fields, found.groups(), strict=True):
            texts.setdefault(field, {})[text] = None
        return {field: " ".join(values) for field, values in texts.items()}
