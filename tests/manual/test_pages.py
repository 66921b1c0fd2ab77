"""Every page of the manual: its links lead somewhere, and its commands and settings exist."""

import re
from pathlib import Path

import pytest
import typer.main
import yaml

from brainprep.cli.main import app
from brainprep.config import Config, parse_config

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


@pytest.mark.parametrize("page", ["running.md", "cluster.md"])
def test_settings_are_accepted(page):
    for block in blocks(page, "yaml")[:1]:
        settings = yaml.safe_load(block)
        assert settings.keys() <= parse_config(settings | {"input": "in", "output": "out"}).model_fields_set


def test_the_input_page_reads_its_own_table(tmp_path, monkeypatch, real_data):
    monkeypatch.chdir(tmp_path)
    Path("raw").mkdir()
    for name, scan in zip(
        ("first", "second"), sorted(real_data.glob("ixi-2mm/*/anat/*.nii.gz")), strict=False
    ):
        Path(f"raw/{name}.nii.gz").symlink_to(scan)
    Path("paths.csv").write_text(*blocks("input.md", "csv"))
    (example,) = blocks("input.md", "python")
    exec(example.replace("INPUT", "paths.csv"), names := {})
    assert names["cohort"].table.set_index("session")["age"].to_dict() == {"pre": 34.5, "post": 36.1}
    assert names["image"].data.ndim == 3
