"""`tokenmill run`: start the workflow from any folder."""

from pathlib import Path
from typing import Annotated

import typer

from tokenmill.runner.launch import launch


def run(
    settings: Annotated[Path, typer.Argument(help="A settings file.")],
    flags: Annotated[
        list[str] | None, typer.Argument(help="Targets, and any of Snakemake's flags.")
    ] = None,
) -> None:
    """Run the workflow. `--profile slurm` and `--profile s3` name the profiles that it ships."""
    launch(settings, flags or [])
