"""Every Python call that the manual names is in the reference, with its parameters and a working example."""

import doctest
import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from brainprep.learn import Experiment, train
from featurestore import Feature, Store, Writer
from featurestore.arrays import LazyArray
from qc.images import ScanImages
from tests.manual import example_data
from tests.manual.test_pages import CLONE, PAGES

REFERENCE = CLONE / "docs/python.md"
CLASSES = {"Store": Store, "Writer": Writer, "LazyArray": LazyArray, "Feature": Feature}
# What the reference says that its examples start with, beside the call itself.
IMPORTED = {"Path": Path, "nib": nib, "np": np, "pd": pd, "torch": torch, **CLASSES}
IMPORTED |= {"Experiment": Experiment, "ScanImages": ScanImages, "train": train}
NEED_A_RUN = {"add_atlas", "load_surface_image", "to_scan", "to_template"}
SLOW = {*NEED_A_RUN, "embed", "fit_stats", "predict"}


def reference():
    """By short name, such as `Store.table`, all that the reference shows."""
    found = {}
    for path, members in re.findall(
        r"^::: (\S+)(?:\n +options:\n +members: \[(.*?)\])?", REFERENCE.read_text(), re.M | re.S
    ):
        name, call = path.rpartition(".")[2], pkgutil.resolve_name(path)
        found[name] = call
        found |= {f"{name}.{member}": getattr(call, member) for member in re.findall(r"\w+", members)}
    return found


def named_calls(text):
    """What a page imports from this project or writes as `call(...)`, and its uses of a store or a writer."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    spans = "\n".join(re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL)))
    imported = re.findall(r"^from (?:brainprep|qc|featurestore)\S* import (.*)", code, re.MULTILINE)
    names = {name for line in imported for name in line.split(", ") if not name.isupper()}
    names |= set(re.findall(r"^(?:(?:brainprep|qc|featurestore)[\w.]*\.)?(\w+)\(", spans, re.MULTILINE))
    attributes = set(
        re.findall(r"(?:\b(?:store|writer|train|test|vbm|Feature)|\))\.([a-z]\w*)", code + spans)
    )
    names |= {name for name in attributes if any(hasattr(owner, name) for owner in CLASSES.values())}
    return names - {"C", "bs", "inv"}  # of formulas


def faults(call):
    text = inspect.getdoc(call) or ""
    section = text.partition("Parameters\n---")[2].partition("Examples\n---")[0]
    described = set(re.findall(r"\w+", " ".join(re.findall(r"^(\S.*)\n +\S", section, re.MULTILINE))))
    parameters = set() if isinstance(call, property) else set(inspect.signature(call).parameters) - {"self"}
    # The many settings of an experiment are one entry, which leads to their table in the manual.
    missing = [] if call is Experiment else sorted(parameters - described)
    examples = doctest.DocTestParser().get_examples(text)
    runs = examples and not any(example.options.get(doctest.SKIP) for example in examples)
    return missing if runs else [*missing, "an example that runs"]


CALLS = reference()


@pytest.mark.parametrize("page", [page for page in PAGES if page != REFERENCE], ids=lambda page: page.name)
def test_the_reference_has_every_call_that_a_page_names(page):
    assert named_calls(page.read_text()) - {name.rpartition(".")[2] for name in CALLS} == set()


def test_every_call_has_its_parameters_and_an_example():
    assert {name: found for name, call in CALLS.items() if (found := faults(call))} == {}


def test_an_undocumented_call_is_noticed():
    page = "`store.everything`, `qc.rules.decide(x)`\n```python\nfrom qc.rules import METRICS, Rule\n```"
    assert named_calls(page) == {"everything", "decide", "Rule"}
    assert faults(Writer.unmeasured) == ["feature", "an example that runs"]


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    return example_data.write(tmp_path_factory.mktemp("examples"))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.full] if n in SLOW else []) for n in CALLS]
)
def test_the_example_runs(name, request, tmp_path, monkeypatch):
    source = request.getfixturevalue("phantom_study" if name in NEED_A_RUN else "small_study")
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = IMPORTED | {"store": Store("OUTPUT"), name.partition(".")[0]: CALLS[name.partition(".")[0]]}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLS[name]), names, name, None, None)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert outcome.attempted and not outcome.failed
