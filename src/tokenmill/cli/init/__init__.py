"""`tokenmill init`, and all the guessing that turns a folder into a settings file."""

from pathlib import Path
from typing import Annotated

import typer

from tokenmill.errors import TokenmillError

SETTINGS = Path("tokenmill.yaml")


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The corpus.")] = Path(),
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = SETTINGS,
) -> None:
    """Look at a corpus, and write a commented settings file for it."""
    import shlex

    from tokenmill.cli.init.settings_file import describe
    from tokenmill.storage.files import write_bytes

    if output.exists():
        raise TokenmillError(f"{output} exists already. Remove it, or name another with --output.")
    beside = output.with_suffix(".jinja")
    text, template, summary = describe(folder, beside)
    if template:
        if beside.exists() and beside.read_bytes() != template.encode():
            raise TokenmillError(f"{beside} exists already. Remove it, or choose another --output.")
        write_bytes(beside, template.encode())
    write_bytes(output, text.encode())
    print(*summary, sep="\n")
    written = f"{output} and {beside}" if template else output
    print(f"Wrote {written}. Look it over, then: tokenmill run {shlex.quote(str(output))}")
