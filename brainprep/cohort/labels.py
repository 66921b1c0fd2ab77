"""The labels that participants tables have given so far. A run without the table does not lose them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from brainprep.cohort.problems import Problem, Report
from featurestore.files import atomic

_TABLE = "__table__"  # the column, in the saved file, that holds `Labels.row_tables`


@dataclass(frozen=True)
class Labels:
    """Age, sex, site and the other columns of participants tables, by scan id.

    A table corrects the rows and columns that it has, and leaves the others. A row or column that is deleted
    from the table that gave it goes. A table named by --participants outranks INPUT's own from then on.
    """

    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    row_tables: dict[str, str] = field(default_factory=dict)  # the path of the table that gave each row
    column_tables: dict[str, str] = field(default_factory=dict)
    named_tables: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> Self:
        values = pd.read_parquet(path)
        facts, values.attrs = values.attrs, {}
        return cls(values.drop(columns=_TABLE), values[_TABLE].dropna().to_dict(), **facts)

    def save(self, path: Path) -> None:
        saved = self.values.assign(**{_TABLE: pd.Series(self.row_tables, dtype="str")})
        saved.attrs = {"column_tables": self.column_tables, "named_tables": self.named_tables}
        with atomic(path) as partial:
            saved.to_parquet(partial)

    def without(self, scan_ids: Collection[str]) -> Self:
        return replace(self, values=self.values[~self.values.index.isin(list(scan_ids))])

    def renamed(self, new_ids: Mapping[str, str]) -> Self:
        """A renamed scan keeps its labels until a table lists it."""
        tables = {i: table for i, table in self.row_tables.items() if i not in new_ids.values()}
        return replace(self, values=self.without(new_ids.values()).values.rename(new_ids), row_tables=tables)

    def updated(
        self, given: pd.DataFrame, scan_ids: pd.Index, table: Path, report: Report, *, named: bool
    ) -> Self:
        """With what `table` says of INPUT's `scan_ids`. `given` has a row for each scan that it lists."""
        source, given = str(table), given.dropna(axis="columns", how="all")
        deleted_rows = [i for i in scan_ids.difference(given.index) if self.row_tables.get(i) == source]
        deleted = [name for name, t in self.column_tables.items() if t == source and name not in given]
        values = self.values.reindex(self.values.index.union(given.index)).copy()
        own_rows = values.index.isin([i for i, t in self.row_tables.items() if t == source])
        for name in values:
            is_deleted = own_rows if name in deleted else values.index.isin(deleted_rows)
            if self.column_tables.get(name) == source:
                values[name] = values[name].mask(is_deleted & values.index.isin(scan_ids))
        outranking = set() if named else set(self.named_tables) - {source}
        outranked = given.index.isin([i for i, t in self.row_tables.items() if t in outranking])
        listed = values.index.isin(given.index)
        for name in given:
            old, new = _alike(values.reindex(columns=[name])[name], given[name].reindex(values.index))
            stays = values.index.isin(given.index[outranked]) & old.notna()
            stays &= self.column_tables.get(name) in outranking
            if (stays & new.notna() & (old != new)).any():
                message = f"{table.name} and an earlier table differ on '{name}'. The earlier one is used."
                report(Problem("warning", None, message, "Name the right one with --participants."))
            values[name] = new.where(listed & ~stays, old)
        columns = [name for name in given if self.column_tables.get(name) not in outranking]
        return type(self)(
            values[list(dict.fromkeys([*given, *values]))].dropna(axis="columns", how="all"),
            self.row_tables | dict.fromkeys(given.index[~outranked], source),
            self.column_tables | dict.fromkeys(columns, source),
            sorted({*self.named_tables, source}) if named else self.named_tables,
        )


def _alike(old: pd.Series, new: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Numbers in one table and words in another are all kept as words."""
    if old.isna().all():
        return new.iloc[:0].reindex(new.index), new
    if old.dtype == new.dtype or all(map(pd.api.types.is_numeric_dtype, (old, new))):
        return old, new
    return old.astype("str"), new.astype("str")
