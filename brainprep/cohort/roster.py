"""Which row of a table belongs to each scan, under any of the ids that the scan goes by."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import pandas as pd

from brainprep.cohort import names
from brainprep.cohort.dates import from_compact
from brainprep.cohort.key import Alias
from brainprep.cohort.problems import Problem, Report, warn

KEYS = ["participant_id", "session"]
NO_ROW = -1


class Lines(NamedTuple):
    """For each scan, the position of a row."""

    of_session: list[int]
    of_person: list[int]


class Roster:
    """Scans by id, with participant_id and session. `aliases` are those of `Key.aliases`."""

    def __init__(self, scans: pd.DataFrame, aliases: Mapping[str, Sequence[Alias]] | None = None) -> None:
        self.keys = scans[KEYS]
        own = zip(scans.index, scans["participant_id"], scans["session"].fillna(""), strict=True)
        self._names = [_all_names(person, session, (aliases or {}).get(i, ())) for i, person, session in own]
        # A whole name such as 1_1 must not be taken for the person 11.
        people = {person for found in self._names for person, _ in found[:3]}
        self._names = [[*found[:3], *(n for n in found[3:] if n[0] not in people)] for found in self._names]

    @property
    def sessions(self) -> set[str]:
        return {session for found in self._names for _, session in found if session}

    def source(self) -> pd.DataFrame:
        """Each scan's participant and session as the input has them."""
        return pd.DataFrame([found[:3][-1] for found in self._names], self.keys.index, KEYS, dtype="str")

    def count_listed(self, people: Iterable[str]) -> int:
        """How many scans belong to one of these participants."""
        people = list(set(people))
        return sum(line != NO_ROW for line in self.lines(people, [""] * len(people)).of_person)

    def lines(self, people: Iterable[str], sessions: Iterable[str]) -> Lines:
        """The rows are given by their participant and session, which is empty for a person's own row."""
        rows: dict[str, dict[str, int]] = {}
        for line, (person, session) in enumerate(zip(people, sessions, strict=True)):
            rows.setdefault(person, {})[session] = line
        found = Lines([NO_ROW] * len(self._names), [NO_ROW] * len(self._names))
        for level in zip_longest(*self._names):
            visits: dict[str, set[str]] = {}
            for person, session in filter(None, level):
                visits.setdefault(person, set()).add(session)
            listed = names.match_labels(visits, rows)
            lines = {
                person: _lines_by_session(visits[person], rows[theirs]) for person, theirs in listed.items()
            }
            for position, name in enumerate(level):
                own = lines.get(name[0], {}) if name else {}
                for chosen, session in ((found.of_session, name and name[1]), (found.of_person, "")):
                    if chosen[position] == NO_ROW:
                        chosen[position] = own.get(session, NO_ROW)
        return found

    def join(self, rows: pd.DataFrame, report: Report = warn) -> pd.DataFrame:
        """The scans with the other columns of `rows`. A scan takes its session's row, then its person's.

        Scans with no row and rows with no scan are reported.
        """
        people, sessions = rows["participant_id"].tolist(), rows["session"].fillna("").tolist()
        found = self.lines(people, sessions)
        for scan_id, *matched in zip(self.keys.index, *found, strict=True):
            if max(matched) == NO_ROW:
                report(Problem("warning", scan_id, "It has no row in the participants table.", "Add one."))
        used = {*found.of_session, *found.of_person} - {NO_ROW}
        with_scans = {people[line] for line in used}
        for line, (person, session) in enumerate(zip(people, sessions, strict=True)):
            if line not in used and (session or person not in with_scans):
                name = f"{person}_ses-{session}" if session else person
                message = "This row of the participants table has no scan."
                report(Problem("warning", name, message, "Check its id."))
        values = rows.drop(columns=KEYS).reset_index(drop=True)
        first, second = (values.reindex(chosen).set_axis(self.keys.index) for chosen in found)
        return pd.concat([self.keys, first.fillna(second)], axis=1)


def _all_names(person: str, session: str, aliases: Sequence[Alias]) -> list[tuple[str, str]]:
    """OUTPUT's; then OUTPUT's participant with the input's session; then the input's; then whole names."""
    others = [(alias.participant_id, alias.session or "") for alias in aliases]
    return [(person, session), *([(person, others[0][1])] if others else []), *others]


def _lines_by_session(sessions: set[str], lines: dict[str, int]) -> dict[str, int]:
    """One person's rows by the sessions of their scans.

    A person's only row is that of their only session, if that has no label, or only a date where the row
    has a name.
    """
    if len(sessions) == len(lines) == 1:
        (session,), ((listed, line),) = sessions, lines.items()
        if not session or (listed and from_compact(session) and not from_compact(listed)):
            return {session: line}
    pairs = names.match_labels({*sessions, ""}, lines, names.SESSION_PREFIX)
    return {ours: lines[theirs] for ours, theirs in pairs.items()}
