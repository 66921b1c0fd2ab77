"""Which scan each row of a region table is."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from brainprep.cohort import names
from brainprep.cohort.identity import Found, Identity, clashes
from brainprep.cohort.participants import KEYS, SESSION_COLUMNS
from brainprep.cohort.table_keys import session_column
from brainprep.cohort.tree import read_tree
from brainprep.engines.imported.request import ImportOptions
from featurestore.errors import UsageError
from featurestore.tabular import ID_COLUMNS, find_column

_PATH = re.compile(r"[/~]|\.\.?/|[A-Za-z]:\\")
_STATS_FILE = re.compile(r"([/\\]stats[/\\][^/\\]+\.stats|[/\\])$")


def identify_rows(table: pd.DataFrame, request: ImportOptions) -> tuple[pd.DataFrame, list[str]]:
    """Each row's participant and session, by scan id; and the columns that say so.

    Ids are read as the names of files are, so `OAS1_0001_MR1` and `OAS1_0001_MR2` are one person.
    """
    source, person = request.source, str(find_column(table.columns, ID_COLUMNS))
    for line in table.index[table[person].isna()][:1]:
        raise UsageError(f"Line {line} of {source} has no participant.", "Fill it in, or delete the row.")
    session = session_column(table.drop(columns=person), table[person])
    by_text = _read_ids(list(table[person].unique()), request)
    # Stores from before the session column was chosen by its values have this one in their ids.
    earlier = find_column(table.columns, SESSION_COLUMNS)
    lines: dict[str, object] = {}
    identities = []
    for line, text in table[person].items():
        visit = table.at[line, earlier] if earlier else None
        given = {"ses": names.session_label(visit)} if isinstance(visit, str) else {}
        as_typed = names.typed_entities(text) | given
        own = as_typed if names.scan_id(as_typed) in request.key.held else by_text[text].own | given
        identity = replace(by_text[text], origin=text, own=own)
        if session and pd.notna(label := session.labels[line]):
            entities = identity.entities | {"ses": label}
            identity = replace(
                identity, entities=entities, private_session=session.is_date, is_repeat=False, ambiguity=""
            )
            identity.origin = f"{text} {label}"
        identities.append(identity)
        if (first := lines.setdefault(identity.origin, line)) != line:
            raise _both(first, line, identity, source)
    for first, other in clashes(identities):
        if not other.ambiguity:
            raise _both(lines[first.origin], lines[other.origin], other, source)
    scans = request.key.name(identities, request.options, request.report)
    keys = [(scan.participant_id, scan.session) for scan in scans]
    return pd.DataFrame(keys, [scan.scan_id for scan in scans], KEYS, dtype="str"), [
        person,
        *([session.name] if session else []),
    ]


def _both(first: object, second: object, identity: Identity, source: Path) -> UsageError:
    return UsageError(
        f"Lines {first} and {second} of {source} are both {identity.scan_id}.",
        "Keep one, or tell them apart in a 'session' column.",
    )


def _read_ids(texts: list[str], request: ImportOptions) -> dict[str, Identity]:
    """The tools can name a scan by its whole path, whose upper folders must stay out of the store."""
    found = {}
    for text in texts:
        if _PATH.match(text):
            *folders, name = filter(None, re.split(r"[/\\]", _STATS_FILE.sub("", text)))
            own = names.path_entities(folders, name)
        else:
            folders, name = [], re.sub(r"^(\d+)[.,]0$", r"\1", text).replace("/", " ")
            own = names.typed_entities(text)
        found[text] = Found(request.source, (*folders, names.stem(name)), own)
    read = {i.origin: i for i in read_tree(list(found.values()), request.hints(), request.report)}
    if unfit := [text for text, item in found.items() if "/".join(item.parts) not in read]:
        raise UsageError(f"The id '{unfit[0]}' in {request.source} does not fit --layout.")
    return {text: read["/".join(item.parts)] for text, item in found.items()}
