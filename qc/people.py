"""Which scans show one person, and which of a visit's runs is the best."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# Correlations between fingerprints.
SAME_PERSON_R = 0.5
SAME_IMAGE_R = 0.995


def link_people(participants: pd.Series, pairs: list[tuple[str, str, float]]) -> pd.DataFrame:
    """`person`, `duplicate_of` and `same_person_as` by scan, from pairs of scans with like fingerprints.

    `person` is the first participant id, in sorted order, of those that the pairs join.
    """
    ids, codes = np.unique(participants.to_numpy(str), return_inverse=True)
    code_of = dict(zip(participants.index, codes, strict=True))
    ends = np.array([(code_of[first], code_of[second]) for first, second, _ in pairs], int).reshape(-1, 2)
    graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(ids), len(ids)))
    _, groups = connected_components(graph, directed=False)
    _, first_of_group = np.unique(groups, return_index=True)
    copies = [(first, second) for first, second, r in pairs if r > SAME_IMAGE_R]
    aliases = [(first, second) for first, second, _ in pairs if code_of[first] != code_of[second]]
    people = pd.DataFrame({"person": ids[first_of_group[groups[codes]]]}, index=participants.index)
    return people.assign(duplicate_of=_partners(copies), same_person_as=_partners(aliases)).astype("str")


def _partners(pairs: list[tuple[str, str]]) -> pd.Series:
    partners = defaultdict(list)
    for first, second in pairs:
        partners[first].append(second)
        partners[second].append(first)
    return pd.Series(
        {scan_id: ", ".join(sorted(others)) for scan_id, others in partners.items()}, dtype="str"
    )


def best_runs(scans: pd.DataFrame, metrics: pd.DataFrame, passed: pd.Series) -> pd.Series:
    """True for one scan of each participant and session: one that passed if any did, then the lowest IQR."""
    runs = scans.reindex(columns=["participant_id", "session"]).join(metrics.reindex(columns=["iqr"]))
    ranked = runs.assign(excluded=~passed).sort_index().sort_values(["excluded", "iqr"], kind="stable")
    return ~ranked.duplicated(["participant_id", "session"]).reindex(scans.index)
