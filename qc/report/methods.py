"""A methods paragraph that says what ran, and nothing else."""

from collections.abc import Sequence
from importlib.metadata import version

from featurestore import Store
from qc.decisions import RATING
from qc.report.findings import Findings

_THESIS = (
    "Dufumier B (2022). Representation learning in neuroimaging: transferring from big healthy data to small"
    " clinical cohorts. PhD thesis, Université Paris-Saclay."
)
_CAT12 = (
    "Gaser C, Dahnke R, Thompson PM, Kurth F, Luders E (2024). CAT: a computational anatomy toolbox for the"
    " analysis of structural MRI data. GigaScience 13, giae049."
)
_EULER = (
    "Rosen AFG, Roalf DR, Ruparel K, et al. (2018). Quantitative assessment of structural image quality."
    " NeuroImage 169, 407-418."
)
_SOURCES = {"quasiraw_corr": _THESIS, "ncr": _CAT12, "iqr": _CAT12, "euler": _EULER}


def methods_paragraph(store: Store, findings: Findings, processing: Sequence[str], *, simulated: bool) -> str:
    """The engines' own sentences, between what the recipes and the record of decisions say."""
    scans = findings.scans
    what = _count(len(scans), "simulated T1-weighted scan" if simulated else "T1-weighted scan")
    people = _count(scans["participant_id"].nunique(), "participant")
    opening = f"We processed {what} of {people} with brainprep {version('brainprep')}."
    return " ".join([opening, *processing, *_recipes(store), *_quality_control(findings)])


def references(findings: Findings, citations: Sequence[str]) -> list[str]:
    used = [_SOURCES[rule.metric] for rule in findings.rules if rule.metric in _SOURCES]
    # An engine may cite the same work in other words.
    by_author_and_year = {(text.split()[0].strip(","), _year(text)): text for text in [*used, *citations]}
    return sorted({*citations, *by_author_and_year.values()})


def _year(citation: str) -> str:
    words = (word.strip("().,;") for word in citation.split())
    return next((word for word in words if len(word) == 4 and word.isdecimal()), "")


def _recipes(store: Store) -> list[str]:
    features: dict[str, list[str]] = {}
    for name in store.features:
        recipe = store.recipe(name)
        details = [f"{key} {recipe[key]}" for key in ("engine", "version", "template") if recipe.get(key)]
        if details:
            features.setdefault(", ".join(details), []).append(name)
    return [f"The recipe of {_listing(names)} was: {details}." for details, names in features.items()]


def _quality_control(findings: Findings) -> list[str]:
    sentences = []
    demands: dict[str, list[str]] = {}
    for rule in findings.rules:
        demands.setdefault(rule.metric, []).append(rule.demand)
    if demands:
        listed = "; ".join(
            f"{_in_sentence(findings.about[name].title)} {' and '.join(demands[name])}" for name in demands
        )
        sentences.append(f"Automatic quality control required: {listed}.")
    if "ncr" in demands:
        sentences.append("Marks for image quality are on the scale of CAT12 (Gaser et al., 2024).")
    decisions = findings.decisions
    if rated := decisions.loc[decisions["rule"] == RATING, "scan_id"].nunique():
        sentences.append(f"Visual ratings took precedence for {_count(rated, 'scan')}.")
    counts = findings.scans["verdict"].value_counts()
    passed, excluded, failed = (counts.get(verdict, 0) for verdict in ("passed", "excluded", "failed"))
    outcome = f"Processing failed for {_count(failed, 'scan')}, quality control excluded {excluded:,}"
    return [*sentences, f"{outcome}, and {passed:,} remained."]


def _in_sentence(title: str) -> str:
    is_name = title[1].isupper() or title.startswith(("T1", "Euler"))
    return title if is_name else title[0].lower() + title[1:]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _listing(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
