"""What Snakemake, as of 9.27, would do to OUTPUT and has no setting against."""

import logging
import re
from typing import Any

import snakemake.io
from snakemake.logging import logger
from snakemake.persistence import PersistenceBase

from brainprep.core.layout import PRIVATE
from brainprep.workflow.rules import CohortRules


def guard_output(rules: CohortRules) -> None:
    """Snakemake deletes a failed job's outputs, or all outputs on request, and saves a cache in a dry run.

    A store cannot be opened or made again without its manifest, so no product is deleted. After a kill,
    Snakemake refuses the outputs of the jobs that were running; ours are written atomically.
    """
    ours = re.compile(f"{rules.one_of(rules.products)}|{rules.other_names}")
    remove, incomplete = snakemake.io.remove, PersistenceBase.incomplete

    async def remove_others(file: str, *arguments: Any, **options: Any) -> None:
        if not ours.fullmatch(file):
            await remove(file, *arguments, **options)

    async def incomplete_of_others(persistence: PersistenceBase, job: Any) -> list[str]:
        files = filter(None, await incomplete(persistence, job))
        return [file for file in files if not (ours.fullmatch(file) or file.startswith(f"{PRIVATE}/"))]

    snakemake.io.remove = remove_others
    PersistenceBase.incomplete = incomplete_of_others
    PersistenceBase.save_iocache = lambda _self: None
    logger.addFilter(lambda record: not _calls_unexpected(record, ours))


def _calls_unexpected(record: logging.LogRecord, ours: re.Pattern[str]) -> bool:
    """Snakemake warns of a file that appears before the rule that declares it, as each product does."""
    text = str(record.msg)
    return "not present when the DAG was created" in text and bool(ours.search(text))
