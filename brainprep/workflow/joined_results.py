"""A removed scan contributed to its person's template, so their longitudinal results are deleted too."""

import shutil
from collections.abc import Mapping, Set
from pathlib import Path

from brainprep.core.layout import Layout
from brainprep.core.scan import Scan
from brainprep.engines.registry import person_streams
from brainprep.steps.results import delete_stream
from brainprep.steps.series import LONG_COLUMNS, template_work
from featurestore import Writer
from featurestore.manifest import MANIFEST


def delete_joined_results(layout: Layout, store: Path, scans: Mapping[str, Scan], ids: Set[str]) -> list[str]:
    """Those of the other visits of the people who lose the scans `ids`. Returns the visits that had any.

    Imported results stay, since brainprep cannot make them again.
    """
    if layout.imported or not layout.plan.exists():
        return []
    people, streams = {scans[scan_id].participant_id for scan_id in ids}, person_streams()
    others = [scan for scan in scans.values() if scan.participant_id in people and scan.scan_id not in ids]
    for stream in streams:
        for person in people:
            shutil.rmtree(template_work(layout, person, stream), ignore_errors=True)
        for scan in others:
            delete_stream(layout, scan, stream)
            layout.log(stream, scan.scan_id).unlink(missing_ok=True)
    if not others or not (store / MANIFEST).exists():
        return []
    dropped = set()
    with Writer(store) as writer:
        for name in [name for name, feature in writer.features.items() if feature.stream in streams]:
            for scan_id in writer.stored(name).keys() & {scan.scan_id for scan in others}:
                writer.drop(name, scan_id)
                dropped.add(scan_id)
        rows = writer.scans
        is_dropped = rows.index.isin(dropped)
        for column in rows.columns.intersection(LONG_COLUMNS):
            rows[column] = rows[column].mask(is_dropped)
        for column in rows.columns.intersection([f"status_{stream}" for stream in streams]):
            rows[column] = rows[column].mask(is_dropped, "skipped")
        writer.set_scans(rows, complete=False)
    return sorted(dropped)
