"""The `tokenmill` command. Each command imports what it needs when it is called."""

import sys

import typer

from tokenmill.cli import bench, results, text, trace, workflow
from tokenmill.errors import TokenmillError

app = typer.Typer(
    help="From a text corpus to a tokenizer and pretraining bins, the same bytes on any machine.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(workflow.init)
app.command(context_settings={"allow_interspersed_args": False})(workflow.run)
app.command()(results.verify)
app.command()(results.diff)
app.command()(results.lock)
app.command()(text.encode)
app.command()(text.decode)
app.command()(text.count)
app.command()(trace.trace)
app.command()(bench.bench)


def main() -> None:
    try:
        app(prog_name="tokenmill")
    except (TokenmillError, OSError) as error:
        sys.exit(f"tokenmill: {error}")
