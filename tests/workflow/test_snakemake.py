"""The workflow as Snakemake's users meet it: real files as targets, rules of their own, and dry runs."""

import shutil
from base64 import urlsafe_b64encode

import pytest
import yaml

from brainprep.shipped import WORKFLOW
from featurestore import Store
from tests import commands
from tests.folders import snapshot
from tests.workflow.study import Study

OWN_RULES = """
from featurestore import Store

plan = settings = image = brainprep = "names of the user's own"

onstart:
    print("my own start")

rule count:
    input: {store!r}
    output: "mine/{{scan}}.txt"
    run:
        with open(output[0], "w") as file:
            print(len(Store("store", include="all").scans), config["word"], file=file)
"""
ALL = 'rule all:\n    input: "mine/a.b.txt"\n'
INCLUDE = f"include: {str(WORKFLOW / 'Snakefile')!r}\n"
MODULE = """
from brainprep.shipped import WORKFLOW

module prep:
    snakefile: str(WORKFLOW / "Snakefile")
    config: config["brainprep"]

use rule * from prep as prep_*
"""


def snakemake(study, *words, snakefile=WORKFLOW / "Snakefile", status=0, own=None, **settings):
    """With no profile, unless the Snakefile is ours. `own` are a user's settings, beside brainprep's."""
    ours = yaml.safe_load(study.settings.read_text()) | settings
    ours |= {"input": str(study.input), "output": str(study.output)}
    (config := study.folder / "config.yaml").write_text(yaml.dump(own | {"brainprep": ours} if own else ours))
    command = [commands.python(), "-m", "snakemake", *words, "-s", snakefile, "-c2", "--configfile", config]
    return commands.run(*command, status=status, env=study.env, cwd=study.folder)


def rules_run(said):
    return {line.split()[1][:-1] for line in said.splitlines() if line.startswith(("rule ", "localrule "))}


@pytest.mark.parametrize("way", ["include", pytest.param("module", marks=pytest.mark.full)])
def test_a_users_rule_follows_the_store(study, way):
    """A module from an installed wheel is tried with the README's installation."""
    study.output = study.folder / "out"
    store = "store/manifest.json" if way == "include" else str(study.output / "store/tables/scans.parquet")
    snakefile, result = study.folder / "Snakefile", study.output / "mine/a.b.txt"
    snakefile.write_text(ALL + (INCLUDE if way == "include" else MODULE) + OWN_RULES.format(store=store))

    def run(*words):
        return snakemake(study, *words, snakefile=snakefile, own={"word": "scans"})

    said = run()
    assert result.read_text() == "2 scans\n" and "my own start" in said and "Warning" not in said
    assert not (study.output / "reports").exists()
    made = result.stat().st_mtime_ns
    assert "Nothing to be done" in run()
    assert result.stat().st_mtime_ns == made

    study.add("c", 60)
    run()
    assert result.read_text() == "3 scans\n"
    assert len(study.calls()) == 6


@pytest.fixture(scope="module")
def finished(tmp_path_factory, templates):
    """Asked for file by file."""
    study = Study.of_two(tmp_path_factory.mktemp("finished"))
    study.settings.write_text("streams: vbm\nexperiments: [{name: age, features: vbm_roi}]\n")
    first = snakemake(study, "--until", "store")
    assert rules_run(first) == {"scans", "all_scans", "store"}
    second = snakemake(study, "reports/index.html", "models/age/metrics.json")
    assert rules_run(second) == {"report", "report_page", "train", "collect", "metrics"}
    assert len(study.calls()) == 4
    return study


def test_summary_and_rule_graph_show_the_real_files(finished):
    rows = [line.split("\t") for line in snakemake(finished, "--summary").splitlines() if "\t" in line]
    plans = {row[0]: row[-1] for row in rows[1:]}
    assert plans.keys() >= {"store/manifest.json", "reports/index.html", "models/age/metrics.json"}
    assert set(plans.values()) == {"no update"}
    graph = finished.run("--", "--rulegraph")
    assert graph.count("->") >= 8 and all(f'"{name}"' in graph for name in ("store", "report", "collect"))


def test_forcing_the_store_redoes_all_that_follows_it_and_no_scan(finished):
    assert rules_run(snakemake(finished, "-n", "--forcerun", "store")) == {
        *("store", "manifest", "report", "report_page", "train", "collect", "metrics", "brainprep")
    }


@pytest.mark.parametrize("name", ["store/tables/scans.parquet", "{output}/reports/index.html"])
def test_another_name_of_a_product_is_not_taken_as_it_is(finished, name):
    said = snakemake(finished, name.format(output=finished.output), "-n", redo="vbm")
    assert {"scans", "store", "other_name"} <= rules_run(said)


def test_snakemake_never_deletes_the_manifest(finished, study):
    study.input, study.settings = finished.input, finished.settings
    study.output = shutil.copytree(finished.output, study.folder / "copy")
    snakemake(study, "--delete-all-output")
    assert len(Store(study.output, include="all").scans) == 2
    assert not (study.output / ".brainprep/stamps/store").exists()


def test_file_times_and_kills_redo_nothing_and_a_dry_run_writes_nothing(finished, study):
    study.input = shutil.copytree(finished.input, study.folder / "new times", copy_function=shutil.copy)
    study.settings = finished.settings
    study.output = shutil.copytree(finished.output, study.folder / "copy", copy_function=shutil.copy)
    for name in (".brainprep/stamps/store", ".brainprep/jobs/scans", "store/manifest.json"):
        (study.output / name).touch()
    # As if the controller had been killed while the store's job went on to its end.
    mark = study.output / ".snakemake/incomplete" / urlsafe_b64encode(b".brainprep/stamps/store").decode()
    mark.write_text('{"external_jobid": null}')
    before = snapshot(study.output)
    assert "Nothing to be done" in snakemake(study, "-n")
    assert rules_run(study.run("--redo", "vbm", "--", "-n")) >= {"scans", "store", "report", "train"}
    assert snapshot(study.output) == before


def test_a_dry_run_needs_no_image_and_makes_no_output(study):
    study.output = study.folder / "new/out"
    experiments = [{"name": "a"}, {"name": "b", "model": "small-cnn", "resources": {"gpus": 2}}]
    settings = {"streams": "vbm,surface", "experiments": experiments, "image_folder": str(study.folder)}
    said = snakemake(study, "-n", "--use-singularity", **settings)
    assert all(f"The {name} image is not at" in said for name in ("brainprep", "cat12", "freesurfer"))
    assert "fsl" not in said and {"vbm", "surface", "scans", "store", "train"} <= rules_run(said)
    assert "gpu=2" in said.partition("rule train_gpu:")[2].partition("\n\n")[0]
    assert not study.output.parent.exists()


@pytest.mark.full
def test_unknown_settings_and_another_directory_are_refused(study):
    assert "section `brainprep:`" in snakemake(study, status=2, word="scans")
    assert "--directory" in snakemake(study, "--directory", "elsewhere", status=2)


def test_a_summary_leaves_no_output_behind(study):
    assert "store/manifest.json" in snakemake(study, "--summary")
    assert not study.output.exists()
