"""The design matrix of a formula, and the checks that keep it from giving a wrong answer."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from scipy.linalg import null_space

from brainprep.analysis.selection import NO_SITE, sites_of
from featurestore.errors import UsageError, suggest

# Shares of the tested effect's variance that site explains.
CONFOUNDED_SHARE = 0.95  # almost nothing is left to compare within a site
NOTABLE_SHARE = 0.1
FEWEST_RESIDUAL_DF = 3
_NAME_IN_CALL = re.compile(r"""`([^`]+)`|'[^']*'|"[^"]*"|\b([^\W\d]\w*)\b(?!\s*\(|=[^=])""")
_HEAD_SIZE = re.compile(
    r"(participants_)?(e?tiv|icv|estimatedtotalintracranialvol)(_given|_long)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Design:
    """`matrix` has a row for each scan. Its `tested` columns are the effect, and the others are nuisance."""

    matrix: pd.DataFrame
    tested: list[str]
    variables: list[str]  # the columns of the scans table that the effect is made of
    blocks: np.ndarray  # scans are exchanged only with others of the same number
    contrast: str  # what a positive effect means, in words
    notes: list[str]

    @property
    def is_t_test(self) -> bool:
        return len(self.tested) == 1

    @property
    def compares_two_groups(self) -> bool:
        return self.is_t_test and set(self.matrix[self.tested[0]]) == {0, 1}

    @property
    def effect(self) -> np.ndarray:
        return np.asarray(self.matrix[self.tested], float)

    @property
    def nuisance(self) -> np.ndarray:
        return np.asarray(self.matrix.drop(columns=self.tested), float)


def formula_variables(formula: str, scans: pd.DataFrame) -> list[str]:
    """The columns of the scans table that a formula uses."""
    needed = sorted({name for term in _parsed(formula) for name in _term_variables(term, scans)})
    if unknown := [name for name in needed if name not in scans]:
        raise UsageError(f"The formula names '{unknown[0]}', which is no column.", suggest(unknown[0], scans))
    return needed


def _term_variables(term: Term, scans: pd.DataFrame) -> set[str]:
    """A bare name, and each column that is named inside a call such as `bs(age, df=4)`."""
    names = {factor.expr for factor in term.factors if factor.eval_method is Factor.EvalMethod.LOOKUP}
    for call in (factor.expr for factor in term.factors if factor.eval_method is Factor.EvalMethod.PYTHON):
        names |= {"".join(found) for found in _NAME_IN_CALL.findall(call)}.intersection(scans)
    return names


def names_head_size(variables: list[str]) -> bool:
    return any(map(_HEAD_SIZE.fullmatch, variables))


def tested_variables(test: str, scans: pd.DataFrame) -> list[str]:
    return formula_variables(test.replace(",", "+"), scans) if test.strip() else []


def make_design(formula: str, test: str, scans: pd.DataFrame) -> Design:
    """`scans` has no missing value in the formula's variables. `test` names a term, or several with `+`."""
    data = scans[formula_variables(formula, scans)]
    data = data.astype({name: object for name in data if not pd.api.types.is_numeric_dtype(data[name])})
    if constant := [name for name in data if data[name].nunique() < 2]:
        raise UsageError(
            f"All {len(data)} scans have the same '{constant[0]}'.",
            "Take it out of the formula, or the query.",
        )
    try:
        matrix = _parsed(formula).get_model_matrix(data, context={}, na_action="raise")
    except (FormulaicError, ValueError, TypeError) as error:
        raise UsageError(f"The formula '{formula}' cannot be computed: {error}") from None
    spec = matrix.model_spec
    if "Intercept" not in matrix:
        raise UsageError("The formula must keep its intercept.", "Take out the `0 +` or `- 1`.")
    variables_of = {term: _term_variables(term, scans) for term in spec.terms}
    terms = _tested_terms(test, variables_of, scans)
    tested = [matrix.columns[index] for term in terms for index in spec.term_indices[term]]
    variables = sorted({name for term in terms for name in variables_of[term]})
    table = pd.DataFrame(matrix, dtype=float)
    _require_full_rank(table)
    notes = [
        f"The formula has {term}, so this is the effect where its other variable is 0 or at its first level."
        for term, used in variables_of.items()
        if term not in terms and used > set(variables)
    ]
    blocks, site_notes = _blocks(table, tested, variables, sites_of(scans))
    return Design(table, tested, variables, blocks, _contrast(tested, variables, data), notes + site_notes)


def _parsed(formula: str) -> Formula:
    if "~" in formula.lstrip(" ~"):
        raise UsageError("The formula has a left side.", "Give only the right: the features are the outcome.")
    try:
        return Formula(formula.lstrip(" ~"))
    except (FormulaicError, SyntaxError) as error:
        raise UsageError(f"The formula '{formula}' cannot be read: {error}") from None


def _tested_terms(test: str, variables_of: dict[Term, set[str]], scans: pd.DataFrame) -> list[Term]:
    """A variable's name stands for every term that is made of it alone, such as `bs(age, df=4)`."""
    terms = []
    for wanted in (term for term in _parsed(test.replace(",", "+")) if str(term) != "1"):
        names = {factor.expr for factor in wanted.factors}
        is_plain = names <= set(scans)
        found = [
            term for term, used in variables_of.items() if (used == names if is_plain else term == wanted)
        ]
        if not found:
            known = [str(term) for term in variables_of if str(term) != "1"]
            raise UsageError(f"The formula has no term '{wanted}' to test.", suggest(str(wanted), known))
        terms += found
    if not terms:
        raise UsageError("Say which term of the formula to test.")
    return list(dict.fromkeys(terms))


def _require_full_rank(matrix: pd.DataFrame) -> None:
    rows, columns = matrix.shape
    if rows < columns + FEWEST_RESIDUAL_DF:
        raise UsageError(f"{rows} people are too few for a model with {columns} parameters.")
    values = matrix.to_numpy()
    if not np.isfinite(values).all():
        raise UsageError("The formula gives an infinite value for some scans.")
    triangle = np.linalg.qr(values / np.maximum(np.linalg.norm(values, axis=0), 1e-300), mode="r")
    dependence = np.abs(null_space(triangle, rcond=1e-9)).max(axis=1, initial=0)
    if involved := [name for name in matrix.columns[dependence > 1e-6] if name != "Intercept"]:
        raise UsageError(
            f"The design is rank-deficient: {', '.join(involved[:8])} are confounded with each other.",
            "One is a copy or a sum of the others, a group lies wholly in some sites, or a cell is empty.",
        )


def _blocks(
    matrix: pd.DataFrame, tested: list[str], variables: list[str], sites: pd.Series
) -> tuple[np.ndarray, list[str]]:
    """Sites, unless there is one or site itself is tested."""
    if sites.nunique() < 2 or {"site", "siteXacq"}.intersection(variables):
        return np.zeros(len(matrix), int), []
    effect = matrix[tested] - matrix[tested].mean()
    share = float(((effect.groupby(sites).transform("mean") ** 2).sum() / (effect**2).sum()).max())
    name = " and ".join(variables)
    if share > CONFOUNDED_SHARE:
        raise UsageError(
            f"{name} is confounded with site, which explains {share:.0%} of its variance.",
            "Its effect cannot be separated from the site's. Use --query to keep sites where it varies.",
        )
    notes = [f"Permutations stay within each of {sites.nunique()} sites."]
    if (sites == NO_SITE).any():
        notes.append(f"{(sites == NO_SITE).sum()} scans have no site, and count as one site.")
    indicators = pd.get_dummies(sites).to_numpy(float)
    nuisance = matrix.drop(columns=tested).to_numpy()
    has_site = np.allclose(nuisance @ np.linalg.lstsq(nuisance, indicators)[0], indicators, atol=1e-6)
    if not has_site and share > NOTABLE_SHARE:
        notes.append(
            f"Site explains {share:.0%} of the variance of {name}, and is not in the formula. The effect, p "
            "and p_fdr include differences between sites; p_fwe allows for them. Add `+ site`."
        )
    return pd.factorize(sites, sort=True)[0], notes


def _contrast(tested: list[str], variables: list[str], data: pd.DataFrame) -> str:
    if len(tested) > 1:
        return f"any effect of {' and '.join(variables)} ({len(tested)} parameters)"
    level = re.fullmatch(r"[^:]*\[T\.(.*)\]", tested[0])
    if level and len(variables) == 1 and data[variables[0]].nunique() == 2:
        (other,) = {str(value) for value in data[variables[0]]} - {level[1]}
        return f"{variables[0]}: {level[1]} minus {other}"
    return f"the change for each unit of {tested[0]}"
