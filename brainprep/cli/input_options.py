"""Options that `run`, `check` and `import` share."""

from typing import Annotated

from typer import Option

LayoutPattern = Annotated[
    str | None, Option("--layout", help='Who is who in the paths, as in "{site}/{participant}/{session}/*".')
]
KeepColumns = Annotated[
    list[str] | None, Option(help="Keep these columns although they can identify a person; with commas.")
]
NoPseudonyms = Annotated[
    bool, Option("--no-pseudonyms", help="Let DICOM patient ids and scan dates into ids.")
]


def split_commas(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]
