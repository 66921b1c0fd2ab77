"""A cohort and its problems as plain lines of text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

import pandas as pd

from brainprep.cohort.identity import Identity
from brainprep.cohort.problems import Problem, Severity

_NAMES_SHOWN = 5
_READINGS_SHOWN = 8


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _some(names: Sequence[str], limit: int | None) -> str:
    shown = names[:limit]
    return ", ".join(shown) + (f" and {len(names) - len(shown):,} more" if names[len(shown) :] else "")


def cohort_lines(table: pd.DataFrame) -> Iterator[str]:
    """How many scans and people there are, and what is known about them."""
    people = counted(table["participant_id"].nunique(), "participant")
    yield f"{counted(len(table), 'scan')} of {people}: {_some(list(table.index), 3)}"
    ages, sites = table["age"].dropna(), table["site"].dropna()
    known = {
        "age": f"{ages.min():.3g} to {ages.max():.3g} years",
        "sex": ", ".join(f"{n:,} {sex}" for sex, n in sorted(Counter(table["sex"].dropna()).items())),
        "site": f"{counted(sites.nunique(), 'site')} ({_some(sorted(set(sites)), 3)})",
    }
    for column, text in known.items():
        missing = int(table[column].isna().sum())
        gaps = f"; missing for {counted(missing, 'scan')}" if missing else ""
        yield f"  {column:<5} {'not given' if missing == len(table) else text + gaps}"


def reading_lines(identities: Mapping[str, Identity]) -> Iterator[str]:
    """How participants and sessions were read, with an example of each way. `identities` is by scan id."""
    ways: dict[str, list[str]] = {}
    for scan_id, identity in identities.items():
        ways.setdefault(identity.reading, []).append(scan_id)
    yield "Who is who (--layout says otherwise):"
    for reading, scan_ids in sorted(ways.items(), key=lambda way: -len(way[1]))[:_READINGS_SHOWN]:
        people = {scan_id.partition("_")[0] for scan_id in scan_ids}
        yield f"  {counted(len(scan_ids), 'scan')} of {counted(len(people), 'participant')} by {reading}"
        yield f"    {scan_ids[0]} is {identities[scan_ids[0]].path}"
    if len(ways) > _READINGS_SHOWN:
        yield f"  ... and {counted(len(ways) - _READINGS_SHOWN, 'more way')}: see `brainprep check --all`."


def problem_lines(
    problems: Iterable[Problem], limit: int | None = 20, rest: str = "see `brainprep check --all`"
) -> Iterator[str]:
    """Errors, warnings and notes, by scan and each with its fix. Scans with the same problem share an entry.

    Each severity shows at most `limit` entries; None shows every entry and every scan.
    """
    groups: dict[str, dict[tuple[str, str], list[str]]] = {severity: {} for severity in get_args(Severity)}
    for problem in sorted(problems, key=lambda problem: problem.scan or ""):
        scans = groups[problem.severity].setdefault((problem.message, problem.fix), [])
        scans += [problem.scan] if problem.scan else []
    for severity, entries in groups.items():
        for (message, fix), scans in list(entries.items())[:limit]:
            yield f"{severity}: {_some(scans, limit and _NAMES_SHOWN) or 'the cohort'}"
            yield f"    {message}"
            if fix:
                yield f"    Fix: {fix}"
        if limit and len(entries) > limit:
            yield f"... and {counted(len(entries) - limit, f'more {severity}')}: {rest}."
