"""MkDocs hooks: the site opens with the tutorial, and the page of commands is made from their help."""

import typer
from mkdocs.structure.files import Files
from mkdocs.structure.pages import Page
from typer.cli import get_docs_for_click

from brainprep.cli.main import app


def on_files(files: Files, **_: object) -> None:
    tutorial = files.src_uris["tutorial.md"]
    tutorial.dest_uri = tutorial.url = "index.html"


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri != "commands.md":
        return markdown
    program = typer.main.get_command(app)
    context = typer.Context(program)
    sections = [
        get_docs_for_click(obj=command, ctx=context, indent=1, call_prefix="brainprep")
        for command in program.commands.values()
        if not command.hidden
    ]
    return "\n".join([markdown, *sections])
