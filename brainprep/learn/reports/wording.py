"""Scores as words and numbers."""

from typing import Any

import pandas as pd

from brainprep.learn.evaluation import metrics
from brainprep.learn.evaluation.scores import COMPARATORS, SITE_BASELINE
from qc.pages import number, span

NAMES = {
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "r2": "R²",
    "mean_error": "Mean error (predicted minus true)",
    "bias_slope": "Slope of error against target",
    "auce": "Calibration error (AUCE)",
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "ece": "Calibration error (ECE)",
    "age_mae_internal": "Age error, internal test",
    "age_mae_external": "Age error, external test",
    "site_balanced_accuracy": "Site balanced accuracy",
    "site_balanced_accuracy_from_age": "Site balanced accuracy from age alone",
    "site_chance": "Site accuracy by chance",
    "openbhb_score": "OpenBHB score (lower is better)",
    "constant_age_mae_internal": "Age error of a constant encoder, internal test",
    "constant_age_mae_external": "Age error of a constant encoder, external test",
    "constant_openbhb_score": "OpenBHB score of a constant encoder",
}
COMPARATOR_NAMES = {
    "random": "a random encoder",
    "linear": "a linear model",
    SITE_BASELINE: "knowing the site alone",
    "baseline": "ignoring the image",
}
_IN_TARGET_UNITS = {"mae", "rmse", "mean_error"}
_UNITS = {"age": "years", "tiv": "ml", "gmv": "ml", "wmv": "ml", "csfv": "ml"}


def unit(key: str, target: str) -> str:
    return _UNITS.get(target.lower(), "") if key in _IN_TARGET_UNITS else ""


def heading(key: str, target: str) -> str:
    return f"{NAMES[key]}, {unit(key, target)}" if unit(key, target) else NAMES[key]


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def comparators(summary: dict[str, Any], test: str) -> list[str]:
    """Those that say something here. An unseen site has no mean, and ridge is its own linear model."""
    shown = [kind for kind in COMPARATORS if "model_minus_this" in summary.get(kind, {}).get(test, {})]
    return [kind for kind in shown if kind != SITE_BASELINE or test == "internal"]


def model_verdict(summary: dict[str, Any], test: str) -> str:
    """The headline score of one test in `metrics.json`, and whether it beats each simpler model."""
    key, target, own = "auc" if summary["classes"] else "mae", summary["target"], summary[test]
    if "only_class" in own:
        label, share = own["only_class"]["name"], own["only_class"]["sensitivity"]
        return (
            f"This test has one class only ({label}), so it has no AUC or balanced accuracy. "
            f"The model recognises {share:.0%} of its scans."
        )
    if pd.isna(own[key]):
        return "No fold tested more than one class, so there is no AUC."
    sentences = [f"The {_in_sentence(key)} is {_amount(own[key], key, target)}."]
    for kind in reversed(comparators(summary, test)):
        other = summary[kind][test]
        low, high = other["model_minus_this"][key]
        words = _difference(own[key] - other[key], low, high, key, target)
        sentences.append(f"That is {words.format(f'{COMPARATOR_NAMES[kind]} ({number(other[key])})')}.")
    return " ".join(sentences)


def ranking_verdict(rows: pd.DataFrame) -> str:
    """What one ranking of a comparison shows."""
    key, target = rows["metric"].iloc[0], rows["target"].iloc[0]
    ranked = rows.dropna(subset="rank").sort_values("rank", kind="stable").to_dict("records")
    sentences = []
    if ranked:
        best, extreme = ranked[0], "lowest" if key in metrics.LOWER_IS_BETTER else "highest"
        sentences.append(
            f"{best['name']} has the {extreme} {_in_sentence(key)}, {_amount(best['value'], key, target)}."
        )
    for row in ranked[1:]:
        words = _difference(-row["less_best"], -row["less_best_high"], -row["less_best_low"], key, target)
        sentences.append(f"It is {words.format(row['name'])}.")
    for row in rows[rows["rank"].isna()].to_dict("records"):
        if pd.isna(row["value"]):
            sentences.append(
                f"{row['name']} has no {_in_sentence(key)}: its test scans are too alike in label."
            )
        else:
            sentences.append(
                f"The {_in_sentence(key)} of {row['name']} is {_amount(row['value'], key, target)}. "
                "There is no other model of these people to compare it with."
            )
    return " ".join(sentences)


def _difference(difference: float, low: float | None, high: float | None, key: str, target: str) -> str:
    """Words such as "better than {} by 2.10 years (95 % interval 1.50 to 2.70)"."""
    if low is None or high is None or pd.isna(low):
        return "not comparable with {}, on so few people"
    sign = -1 if key in metrics.LOWER_IS_BETTER else 1
    gain, (low, high) = sign * difference, sorted([sign * low, sign * high])
    if low > 0:
        return f"better than {{}} by {_amount(gain, key, target)} (95 % interval {span(low, high)})"
    if high < 0:
        return f"worse than {{}} by {_amount(-gain, key, target)} (95 % interval {span(-high, -low)})"
    return f"not clearly different from {{}}: the gain is {span(low, high)} {unit(key, target)}".rstrip()


def _amount(value: float, key: str, target: str) -> str:
    return f"{number(value)} {unit(key, target)}".rstrip()


def _in_sentence(key: str) -> str:
    name = NAMES[key]
    return name if name.isupper() else name[0].lower() + name[1:]
