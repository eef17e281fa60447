"""The `tokenmill` command. Each command imports what it needs when it is called."""

import sys

import typer

from tokenmill.cli import bench, check, run, search, text
from tokenmill.cli.estimate import estimate
from tokenmill.cli.init import init
from tokenmill.errors import TokenmillError

app = typer.Typer(
    help="From a text corpus to a tokenizer and pretraining bins, the same bytes on any machine.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init)
app.command()(estimate)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(check.verify)
app.command()(check.diff)
app.command()(check.lock)
app.command()(text.encode)
app.command()(text.decode)
app.command()(text.count)
app.command()(search.find)
app.command()(search.trace)
app.command()(bench.bench)


def main() -> None:
    """Run the command, and show a user's mistake without a traceback."""
    try:
        app(prog_name="tokenmill")
    except (TokenmillError, OSError) as error:
        sys.exit(f"tokenmill: {error}")
