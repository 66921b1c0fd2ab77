"""Analyses that a run's config declares."""

from pathlib import Path

from brainprep.analysis.folders import NORMS_MODEL, SUMMARY
from brainprep.analysis.settings import Analysis, Norms, Stats, Table
from featurestore.files import sha256


def product_of(analysis: Analysis, output: Path) -> Path:
    """The file that exists once it is done."""
    place = output / analysis.kind / analysis.label
    return place if isinstance(analysis, Table) else place / SUMMARY


def outside_files(analysis: Analysis) -> list[Path]:
    """The mask or the saved norms that it reads beside the store."""
    paths = [value for name, value in analysis if isinstance(value, Path) and name != "file"]
    return [file for path in paths for file in (path, path / NORMS_MODEL) if file.is_file()]


def fingerprint(analysis: Analysis) -> list[str]:
    """All that its results depend on, but for the store and a model."""
    return [analysis.model_dump_json(), *map(sha256, outside_files(analysis))]


def run_declared(analysis: Analysis, output: Path) -> None:
    from brainprep.analysis import fit_norms, fit_stats, write_table

    settings = analysis.model_dump()
    if isinstance(analysis, Stats):
        fit_stats(output, **settings)
    elif isinstance(analysis, Norms):
        fit_norms(output, **settings)
    else:
        write_table(output, **settings | {"file": product_of(analysis, output)})
