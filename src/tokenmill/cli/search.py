"""The commands that show where text is in a result: `find` in the bins, and `trace` in a pack."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from tokenmill.cli.shared import AsJson, Result, result_folder, visible, write, write_json
from tokenmill.errors import TokenmillError

_COPIES_SHOWN = 3


def find(
    result: Result,
    phrase: Annotated[str | None, typer.Argument(help="Exactly as it stands in the text.")] = None,
    token_id: Annotated[
        int | None,
        typer.Option("--id", min=0, max=2**32, help="A token's id, in place of a phrase."),
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="Stop after so many; 0 for all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the documents that hold a phrase, with their source and row. Exits 1 if none does."""
    from tokenmill.results.find import Search

    wanted = phrase if token_id is None else token_id
    if wanted is None or (phrase is not None and token_id is not None):
        raise TokenmillError("Give either a phrase or --id.")
    count = 0
    for count, found in enumerate(
        islice(Search(result_folder(result)).find(wanted), limit or None), 1
    ):
        if as_json:
            write_json(**found)
        else:
            kept = "".join(f", {name} {value}" for name, value in found["kept"].items() if value)
            place = "{register} ({split}), {source}, row {row}".format_map(found) + kept
            lines = (visible(line).replace("\n", "\\n") for line in (place, found["excerpt"]))
            write("\n    | ".join(lines) + "\n")
            for copy in found["copies"][:_COPIES_SHOWN]:
                line = "removed as {reason}: {register}, {source}, row {row}".format_map(copy)
                write("    " + visible(line).replace("\n", "\\n") + "\n")
            if (more := len(found["copies"]) - _COPIES_SHOWN) > 0:
                write(f"    and {more:,} more, which --json lists\n")
        if count == limit:
            print(f"Stopped at {limit:,}. --limit 0 lists all.", file=sys.stderr)
    if not count:
        sys.exit("No document holds it.")


def trace(
    pack: Annotated[Path, typer.Argument(help="A pack's folder, or its validation folder.")],
    rows: Annotated[
        list[int] | None, typer.Argument(help="Row numbers, from 0: a batch's `row`.")
    ] = None,
    step: Annotated[
        int | None, typer.Option(min=0, help="In place of rows: a step of this pack, from 0.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="With --step: the rows of all ranks together.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a row.")] = False,
) -> None:
    """Show a packed row's text, and the file and row that each piece came from."""
    import msgspec

    from tokenmill.results.trace import rows_of_step, trace_rows

    if step is not None and batch_size is not None and not rows:
        rows = list(rows_of_step(pack, step, batch_size))
    elif not rows or step is not None or batch_size is not None:
        raise TokenmillError("Give either row numbers, or both --step and --batch-size.")
    for found in trace_rows(pack, rows):
        if as_json:
            typer.echo(msgspec.json.encode(found))
            continue
        padding = f", {found.padding} tokens of padding" if found.padding else ""
        lines = [f"row {found.row}{padding}"]
        for piece in found.pieces:
            offset = f", from its token {piece.offset}" if piece.offset else ""
            lines.append(
                f"  tokens {piece.start}-{piece.start + piece.tokens - 1}: {piece.register}, "
                f"{piece.source}, row {piece.row}{offset}"
            )
            lines += [f"    {name}: {value}" for name, value in piece.kept.items() if value]
            lines += [f"    | {line}" for line in piece.text.split("\n")]
        for line in lines:
            typer.echo(visible(line).replace("\n", "\\n"))
