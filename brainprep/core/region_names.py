"""The names of an atlas's regions, from a table."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from featurestore.errors import UsageError
from featurestore.tabular import find_column, read_table, with_numbers

_NUMBERS = (
    *("index", "roi_id", "label_id", "region_id", "id", "roi_label", "label_index", "value"),
    *("number", "no", "roi_number", "label_number", "label_value", "code"),
)
_NAMES = ("name", "roi_name", "region_name", "label_name", "structure_name", "structure", "description")
_EITHER = ("label", "labels", "roi", "region", "parcel", "area")
_SIDES = ("hemisphere", "hemi", "side")
_LOOKUP_LINE = re.compile(
    r"(?P<number>\d+)(?:\s*[,;]\s*|\s+)(?:(?:[\d.]+\s+){3})?"  # FSLeyes puts a colour before the name
    r'(?P<name>(?=.*[^\W\d])[^\t,;"]+?)'
    r"(?:(?:[\s,;]+[\d.]+){3,4}|\s+\d{4})?"  # FreeSurfer a colour after it, and MRIcron a code
)
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f]")  # a terminal's colours, and padding
_FORM = "Give it a header with the columns `index` and `name`."


def table_beside(image: Path, stem: str) -> Path | None:
    """The table that has the image's `stem`. A `.txt` there is often a licence."""
    return next(
        filter(Path.is_file, (image.parent / f"{stem}.{end}" for end in ("tsv", "csv", "xlsx"))), None
    )


def read_names(path: Path) -> dict[int, str]:
    """By number, from a table with a header, a lookup table of lines such as `1 Name`, or FSL's XML."""
    rows = _xml_rows(path) if path.suffix.lower() == ".xml" else _lookup_rows(path) or _table_rows(path)
    names: dict[int, str] = {}
    for number, name in rows:
        if names.setdefault(number, plain := " ".join(_CONTROL.sub(" ", name).split())) != plain:
            raise UsageError(f"{path} names {number} twice: '{names[number]}' and '{plain}'.")
    if not names:
        raise UsageError(f"{path} names no region.", _FORM)
    return names


def distinct(names: Sequence[str], numbers: Sequence[int]) -> list[str]:
    """Names that repeat get their number."""
    counts = Counter(names)
    return [f"{name}_{n}" if counts[name] > 1 else name for name, n in zip(names, numbers, strict=True)]


def _lookup_rows(path: Path) -> list[tuple[int, str]]:
    """Lines with no header. Empty, if any line is of another form."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError):
        return []  # the reader of tables says why
    found = [_LOOKUP_LINE.fullmatch(line) for line in lines if line and not line.startswith("#")]
    rows = [(int(match["number"]), match["name"]) for match in found if match]
    return rows if len(rows) == len(found) else []


def _xml_rows(path: Path) -> list[tuple[int, str]]:
    """In a probabilistic atlas, FSL counts volumes from 0, and its label image holds one more."""
    try:
        root = ElementTree.parse(path)
        first = 0 if (root.findtext("header/type") or "").strip().lower() == "label" else 1
        return [(int(label.attrib["index"]) + first, label.text or "") for label in root.iter("label")]
    except (OSError, ElementTree.ParseError, KeyError, ValueError) as error:
        raise UsageError(f"{path} cannot be read as the XML file of an FSL atlas ({error}).") from None


def _table_rows(path: Path) -> list[tuple[int, str]]:
    table = read_table(path, (*_NUMBERS, *_NAMES, *_EITHER))
    number = find_column(table.columns, _NUMBERS) or _numeric_column(table)
    name = find_column([c for c in table.columns if c != number], (*_NAMES, *_EITHER))
    if not (number and name):
        raise UsageError(f"{path} has the columns {', '.join(table.columns[:8])}.", _FORM)
    table = table.dropna(subset=[number, name], how="all")
    numbers = pd.to_numeric(with_numbers(table[[number]])[number], errors="coerce")
    for line in table.index[~(numbers % 1 == 0)][:1]:
        found = table[number].fillna("")[line]
        raise UsageError(f"Line {line} of {path} has '{found}' in the column '{number}', not a whole number.")
    names = table[name].fillna(numbers.map("label_{:.0f}".format))
    if names.duplicated().any() and (side := find_column(table.columns, _SIDES)):
        names = (table[side] + " " + names).fillna(names)
    return list(zip(map(int, numbers), names, strict=True))


def _numeric_column(table: pd.DataFrame) -> str | None:
    """`label` may head the numbers or the names."""
    numeric = [c for c in table.columns if pd.to_numeric(table[c].dropna(), errors="coerce").notna().all()]
    return find_column(numeric, _EITHER)
