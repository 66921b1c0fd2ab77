"""Every page of the manual: its links lead somewhere, and its commands and settings exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
import yaml

from brainprep.cli.main import app
from brainprep.cohort.load import load_cohort
from brainprep.config import Config, parse_config
from brainprep.shipped import PACKAGES

CLONE = Path(__file__).parents[2]
PAGES = [CLONE / "README.md", *sorted(CLONE.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CLONE / "docs" / page).read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_pages_that_the_code_names_exist():
    sources = [path for package in PACKAGES for path in package.rglob("*.py")]
    text = "".join(path.read_text() for path in [*sources, *CLONE.glob("examples/studies/*")])
    named = set(re.findall(r"\bdocs/[\w-]+\.md", text))
    assert named and [name for name in named if not (CLONE / name).exists()] == []


def test_every_picture_is_small_and_called_simulated():
    shown = re.findall(r"!\[(.*?)\]\(.*?([\w.]+)\)", "".join(page.read_text() for page in PAGES))
    pictures = {path.name: path.stat().st_size for path in CLONE.glob("docs/pictures/*")}
    assert {name for _, name in shown} == pictures.keys() and max(pictures.values()) < 100_000
    assert [caption for caption, _ in shown if "simulated" not in caption] == []


@each_page
def test_commands_and_their_options_exist(page):
    for line in re.findall(r"(?:^ {4}|^|`)brainprep ([a-z][^`\n]*)", page.read_text(), re.MULTILINE):
        command, words = typer.main.get_command(app), line.split(" -- ")[0].split()
        if "`brainprep " + line not in page.read_text() and words[0] not in command.commands:
            continue  # a sentence that starts with the name
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known, line


def test_every_command_and_setting_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands
    assert [
        n for n, command in commands.items() if not command.hidden and f"brainprep {n}" not in manual
    ] == []
    assert [key for key in Config.model_fields if f"`{key}`" not in manual and f"{key}=" not in manual] == []


@pytest.mark.parametrize("page", ["engines.md", "cluster.md"])
def test_settings_are_accepted(page):
    settings = yaml.safe_load(*blocks(page, "yaml"))
    assert settings.keys() <= parse_config(settings | {"input": "in", "output": "out"}).model_fields_set


def test_the_input_page_reads_its_own_table(tmp_path, monkeypatch, real_data):
    monkeypatch.chdir(tmp_path)
    Path("raw").mkdir()
    for name, scan in zip(
        ("first", "second"), sorted(real_data.glob("ixi-2mm/*/anat/*.nii.gz")), strict=False
    ):
        Path(f"raw/{name}.nii.gz").symlink_to(scan)
    Path("paths.csv").write_text(*blocks("input.md", "csv"))
    table = load_cohort(Path("paths.csv")).table
    assert table.set_index("session")["age"].to_dict() == {"pre": 34.5, "post": 36.1}


@pytest.mark.full
def test_the_built_site_loads_nothing_from_another_host(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=CLONE, check=True)
    loads = r"""(?:<(?:script|img|link|iframe)\b[^>]*\b(?:src|href)=|url\(|@import )["']?(?:https?:)?//"""
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".html", ".css")]
    assert [path.name for path in files if re.search(loads, path.read_text())] == []
    assert "Tutorial: from scans" in (tmp_path / "index.html").read_text()
    assert "--change-recipe" in (tmp_path / "commands.html").read_text()
