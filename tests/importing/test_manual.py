"""The commands and examples of the manual, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from featurestore import Store
from qc.config import QCConfig
from qc.rules import METRICS
from tests.importing.simulated import cat_run, subject, write

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def commands(page):
    lines = [shlex.split(line) for block in blocks(page, "sh") for line in block.splitlines()]
    assert {line[0] for line in lines} == {"brainprep"}
    return [line[1:] for line in lines]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("participants.tsv"), "participant_id\tage\nsub-01\t30\nsub-02\t40\n")


def test_importing_runs(brainprep):
    for person, version in ((1, "7.4.1"), (2, "8.1.0")):
        subject(Path(f"subjects/sub-0{person}"), person)
        subject(Path(f"mixed/sub-0{person}"), person, version)
        cat_run(Path("cat12"), f"sub-0{person}_T1w", person)
    write(Path("images.yaml"), "images: {freesurfer: absent.sif}\n")
    for side in ("lh", "rh"):
        write(Path(f"{side}.thickness.tsv"), f"{side}.aparc.thickness\t{side}_cuneus_thickness\n01\t2.1\n")
    write(Path("aseg.tsv"), "Measure:volume\tLeft-Hippocampus\tICV\n01\t4000\t1500000\n")
    for words in commands("import.md"):
        status, printed = brainprep(*words)
        assert (status == 2 and "absent.sif" in printed) if "--xhemi" in words else status == 0
    assert Store("OUTPUT").scans[["age", "tiv", "etiv"]].values.tolist() == [
        [30, 1401, 1500],
        [40, 1402, 1500],
    ]
    assert [len(Store(name)) for name in ("OUTPUT7", "OUTPUT8", "POOLED")] == [1, 1, 2]
    assert Store("TABLES").table("regions").values.tolist() == [[2.1, 2.1, 4000]]


def test_exchange(brainprep):
    write(Path("regions.csv"), "subject,eTIV,Left-Hippocampus\n01,1500000,4000\n02,1000000,3000\n")
    copying = ["import regions.csv OUTPUT", "export OUTPUT EXPORT", "import EXPORT OTHER"]
    for words in [*map(str.split, copying), *commands("store.md")]:
        assert brainprep(*words)[0] == 0
    expected = {"sub-A01": 4000, "sub-A02": 4500, "sub-B01": 4000, "sub-B02": 4500}
    assert Store("BOTH").table("regions")["Left-Hippocampus"].to_dict() == expected


def test_the_ratings_and_thresholds_in_the_manual_of_qc(brainprep):
    for person in (1, 2):
        subject(Path(f"results/sub-0{person}"), holes=(200, 200) if person == 1 else (1, 1))
        cat_run(Path("results"), f"sub-0{person}", ncr=4.2)
    write(Path("OUTPUT/ratings.tsv"), *blocks("review.md", "text"))
    write(Path("config.yaml"), *blocks("qc.md", "yaml"))
    assert brainprep("import", "results", "OUTPUT", "--config", "config.yaml")[0] == 0
    assert Store("OUTPUT", include="all").decisions[["stream", "rule", "passed"]].values.tolist() == [
        ["vbm", "rating", True],
        ["surface", "rating", True],
        ["vbm", "all_passed", True],
        ["surface", "rating", False],
    ]


def test_the_manual_of_qc_gives_every_default():
    table = (DOCS / "qc.md").read_text().partition("| Metric | Default | Excludes |")[2].partition("\n\n")[0]
    stated = {}
    for names, default, excludes in re.findall(r"^\| (`.*?) \| (.*?) \| (.*?) \|", table, re.MULTILINE):
        for name, limits in zip(re.findall(r"`(\w+)`", names), default.strip("*").split(", "), strict=True):
            low, _, high = limits.replace("flag", "max 1").partition(" ")
            if limits != "off":
                pairs = (
                    zip(("min", "max"), limits.split(" to "), strict=True)
                    if " to " in limits
                    else [(low, high)]
                )
                stated |= {f"{side}_{name}": float(value) for side, value in pairs}
            assert (", ".join(METRICS[name].streams) or "all") == excludes
    assert stated == QCConfig().model_dump(exclude_none=True)
